// The bindings of a queue or an exchange.
import { get, path, send } from "./api.js";
import { h } from "./dom.js";
import { ask, field, inline, input, readTable, tableField } from "./forms.js";
import {
    actionsColumn, badge, button, card, cutPage, exchangeLink, list, menu, pairs, queueLink, row, table,
} from "./widgets.js";

const MOST_SUGGESTIONS = 100;

/** @param {Pick<Binding, "vhost" | "source" | "destination" | "destination_type">} ends */
function pathOf({ vhost, source, destination, destination_type: type }) {
    return path`bindings/${vhost}/e/${source}/${type[0]}/${destination}`;
}

/**
 * An input that suggests names as they are typed.
 * @param {string} name
 * @param {() => string} targetOf
 */
function nameInput(name, targetOf) {
    const names = h("datalist", { id: `${name}-names` });
    const control = input(name, { list: names.id, required: true });
    control.oninput = control.onfocus = () =>
        get(targetOf(), { page: 1, page_size: MOST_SUGGESTIONS, name: control.value, columns: "name" }).then(
            (/** @type {Paged<{name: string}>} */ found) =>
                names.replaceChildren(...found.items.map(item => h("option", { value: item.name }))),
            () => names.replaceChildren());
    return [control, names];
}

/**
 * @param {string} vhost
 * @param {{source: string} | {destination: string, destination_type: string}} known One end.
 * @param {string} [keyHint]
 */
function bindButton(vhost, known, keyHint) {
    return button("Add binding", () => {
        const kind = menu({ name: "destination_type" }, ["queue", "exchange"]);
        ask("source" in known ? `Bind from "${known.source}"` : `Bind to "${known.destination}"`, "Bind", [
            "source" in known
                ? inline(field("To", kind),
                    field("Name", nameInput("destination", () => path`${kind.value}s/${vhost}`)))
                : field("From exchange", nameInput("source", () => path`exchanges/${vhost}`)),
            field("Routing key", input("key"), keyHint),
            tableField("Arguments", "arguments", { "x-match": "all" }),
        ], async ({ source, destination, destination_type: type, key }, data) => {
            await send("POST", pathOf({ vhost, source, destination, destination_type: type, ...known }),
                { routing_key: key, arguments: readTable(data, "arguments") });
            return "Added the binding.";
        });
    }, "small");
}

/** @param {Binding} binding */
function unbind(binding) {
    ask("Remove this binding?", "Unbind",
        h("p", {}, `"${binding.destination}" will no longer get messages from "${binding.source}" by the key ` +
            `"${binding.routing_key}". It keeps those that it has.`),
        () => send("DELETE", pathOf(binding) + path`/${binding.properties_key}`).then(() => "Removed the binding."),
        "danger");
}

/** @param {Binding} binding */
function keyOf(binding) {
    return [pathOf(binding), binding.properties_key];
}

/** @param {Column<Binding>} end @returns {Column<Binding>[]} */
function columnsWith(end) {
    return [
        end,
        { title: "Routing key", cell: binding => h("code", {}, binding.routing_key) },
        { title: "Arguments", cell: binding => pairs(binding.arguments) },
        actionsColumn(binding => binding.source && button("Unbind", () => unbind(binding), "danger.small")),
    ];
}

/**
 * Those that lead to a queue or an exchange.
 * @param {string} type
 * @param {{vhost: string, name: string}} destination
 */
export async function bindingsTo(type, { vhost, name }) {
    /** @type {Binding[]} */
    const all = await get(type === "queue" ? path`queues/${vhost}/${name}/bindings`
        : path`exchanges/${vhost}/${name}/bindings/destination`);
    const offered = columnsWith({ title: "From exchange", cell: binding => exchangeLink(vhost, binding.source) });
    // Only one list on a page can have the route's filter and page number.
    return card(type === "queue" ? "Bindings" : "Bindings from other exchanges",
        type === "queue" && all.length > 10
            ? list(cutPage(all, binding => `${binding.source} ${binding.routing_key}`), keyOf, offered, "bindings")
            : table(all, keyOf, offered, "No bindings."),
        bindButton(vhost, { destination: name, destination_type: type }));
}

/** @param {Exchange} exchange */
export async function bindingsFrom({ vhost, name, type }) {
    /** @type {Binding[]} */
    const all = await get(path`exchanges/${vhost}/${name}/bindings/source`);
    return card("Bindings", list(cutPage(all, binding => `${binding.destination} ${binding.routing_key}`), keyOf,
        columnsWith({
            title: "To",
            cell: ({ destination, destination_type: kind }) =>
                row((kind === "queue" ? queueLink : exchangeLink)(vhost, destination), badge(kind)),
        }), "bindings"),
    bindButton(vhost, { source: name },
        type === "x-consistent-hash" ? "The weight: a whole number, such as 1." : undefined));
}
