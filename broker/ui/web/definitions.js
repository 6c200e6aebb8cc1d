// Export and import of definitions. A file passes through unparsed.
import { exchangeText } from "./api.js";
import { h, save } from "./dom.js";
import { ask, field, input, reasonOf, toast } from "./forms.js";
import { scoped, state } from "./state.js";
import { button, card, columns, heading, muted } from "./widgets.js";

function exportFile() {
    exchangeText("GET", scoped("definitions")).then(
        text => save(`warren-definitions-${new Date().toISOString().slice(0, 10)}.json`, text),
        error => toast(reasonOf(error), "bad"));
}

/** @param {string} scope */
function importFile(scope) {
    ask(`Import definitions into ${scope}`, "Import",
        field("File", input("file", { type: "file", accept: ".json,application/json", required: true }),
            "Users, permissions and policies in the file replace those with the same names."),
        (_, data) => exchangeText("POST", scoped("definitions"), data.get("file") ?? "")
            .then(() => "Imported the definitions."));
}

/** @type {Page} */
export async function definitionsPage() {
    const scope = state.vhost ? `virtual host "${state.vhost}"` : "the cluster";
    return [
        heading("Definitions", muted(`Of ${scope}`)),
        columns(
            card("Export", h("div.prose", {},
                h("p", {}, state.vhost ? "Queues, exchanges, bindings and policies, as JSON. Messages are not included."
                    : "Virtual hosts, users, permissions, queues, exchanges, bindings and policies, as JSON. " +
                    "Messages are not included. Password hashes are, so keep the file safe."),
                button("Export", exportFile, "primary"))),
            card("Import", h("div.prose", {},
                h("p", {}, "A file exported from Warren or RabbitMQ is added to what is here, whole or not at all. " +
                    "Nothing is deleted."),
                button("Import", () => importFile(scope), "primary")))),
    ];
}
