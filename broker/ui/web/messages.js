// Publishing a message, and reading those of a queue without consuming them.
import { get, path, send } from "./api.js";
import { h, save } from "./dom.js";
import { bytes, bytesOf, moment, plain } from "./format.js";
import { ask, checkbox, field, inline, input, modal, readTable, reasonOf, tableField, toast } from "./forms.js";
import { hereWith, quoted, refresh, route } from "./state.js";
import { badge, button, facts, flags, menu, muted, notice, pairs, panel, row } from "./widgets.js";

const PREVIEW_BYTES = 4096, WHOLE_BYTES = 1048576, HEX_BYTES = 65536, COLOURED_CHARACTERS = 65536, MOST_INDENTS = 40;
const PROPERTIES = {
    content_type: "application/json",
    message_id: "",
    correlation_id: "",
    reply_to: "",
    expiration: "60000",
    priority: 1,
};

/**
 * @param {string} vhost
 * @param {string} exchange
 * @param {{queue?: string, headers?: Table}} preset The queue to aim at, and headers to suggest.
 */
export function publishButton(vhost, exchange, { queue, headers }) {
    return button("Publish", () => ask(`Publish to ${quoted({ vhost, name: queue ?? exchange })}`, "Publish", [
        queue === undefined && field("Routing key", input("key")),
        field("Payload", h("textarea", { name: "payload", rows: 6, spellcheck: "false" })),
        inline(checkbox("Persistent", "persistent", true), checkbox("The payload is Base64", "base64")),
        tableField("Headers", "headers", headers),
        tableField("Properties", "properties", PROPERTIES),
    ], async ({ key, payload, persistent, base64 }, data) => {
        const { routed } = await send("POST", path`exchanges/${vhost}/${exchange}/publish`, {
            routing_key: queue ?? key,
            payload,
            payload_encoding: base64 ? "base64" : "string",
            properties: {
                delivery_mode: persistent ? 2 : 1,
                headers: readTable(data, "headers"),
                ...readTable(data, "properties"),
            },
        });
        if (!routed)
            throw new Error("No binding matches this message, so it was dropped.");
        return "Published the message.";
    }), "primary");
}

/**
 * Indents valid JSON token by token, since parsing it would round numbers and merge keys.
 * @param {string} text
 */
function indented(text) {
    const tokens = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
    let depth = 0;
    const line = () => `\n${"  ".repeat(Math.min(depth, MOST_INDENTS))}`;
    return tokens.map((token, index) => {
        depth += Number(token === "{" || token === "[") - Number(token === "}" || token === "]");
        if (token === "{" || token === "[" || token === ",")
            return token + line();
        if (token === "}" || token === "]")
            return line() + token;
        if (token === ":")
            return ": ";
        return h(`span.${tokens[index + 1] === ":" ? "member" : token[0] === "\"" ? "text" : "literal"}`, {}, token);
    });
}

/** @param {string} text */
function isJson(text) {
    try {
        return typeof JSON.parse(text) === "object";
    } catch (error) {
        return false;
    }
}

/** @param {Uint8Array} data */
function hexDump(data) {
    const hex = (/** @type {number} */ value, digits = 2) => value.toString(16).padStart(digits, "0");
    return Array.from({ length: Math.ceil(data.length / 16) }, (_, line) => {
        const part = [...data.subarray(16 * line, 16 * line + 16)];
        const text = String.fromCharCode(...part).replace(/[^ -~]/g, ".");
        return `${hex(16 * line, 6)}  ${part.map(byte => hex(byte)).join(" ").padEnd(47)}  ${text}`;
    }).join("\n");
}

/** @param {Message} message */
function bodyOf({ payload, payload_encoding: encoding }) {
    return encoding === "base64" ? bytesOf(atob(payload)) : new TextEncoder().encode(payload);
}

/** @param {Message} message @returns {"binary" | "JSON" | "text"} */
function kindOf({ payload, payload_encoding: encoding }) {
    // eslint-disable-next-line no-control-regex
    if (encoding === "base64" || /[\0-\x08\x0e-\x1f]/.test(payload))
        return "binary";
    return payload.length <= COLOURED_CHARACTERS && isJson(payload) ? "JSON" : "text";
}

/** @param {Message} message */
function payloadView(message) {
    const kind = kindOf(message), body = bodyOf(message).subarray(0, kind === "binary" ? HEX_BYTES : undefined);
    return [
        h(`pre.${kind}`, { tabindex: 0 },
            kind === "binary" ? hexDump(body) : kind === "JSON" ? indented(message.payload) : message.payload),
        body.length < message.payload_bytes &&
            muted(`The first ${bytes(body.length)} of ${bytes(message.payload_bytes)}.`),
    ];
}

/** @param {string} target @param {Message} message */
async function showWhole(target, { position }) {
    /** @type {Found} */
    const { messages: [message] } =
        await get(`${target}/messages`, { from: position, count: 1, truncate: WHOLE_BYTES });
    if (message?.position !== position)
        throw new Error("That message has left the queue.");
    const dialog = modal("Payload", h("h2", {}, "Payload"), payloadView(message), h("footer", {},
        !message.truncated && button("Save", () => save(`message-${position}`, bodyOf(message))),
        button("Close", () => dialog.close())));
    dialog.classList.add("wide");
}

/** @param {string} target @param {Message} message @param {boolean} stream */
function messageView(target, message, stream) {
    const { headers, timestamp, ...properties } = message.properties, kind = kindOf(message);
    const open = () => showWhole(target, message).catch(error => toast(reasonOf(error), "bad"));
    return h("details.message", { "data-key": message.position },
        h("summary", {},
            stream && muted(`#${message.position}`),
            h("code", {}, kind === "binary" ? muted("binary") : message.payload.slice(0, 200) || muted("empty")),
            message.state === "unacked" && badge("unacked", "warn"),
            flags({ redelivered: message.redelivered, JSON: kind === "JSON" }),
            muted(bytes(message.payload_bytes))),
        h("div.content", {},
            h("div", {}, payloadView(message), button("Open", open, "small")),
            facts({
                exchange: message.exchange || "(default)",
                routing_key: message.routing_key,
                ...Object.fromEntries(Object.entries(properties).map(([name, value]) => [name, plain(value)])),
                timestamp: timestamp === undefined ? undefined : `${plain(timestamp)} (${when(timestamp)})`,
                headers: headers && pairs(headers),
            })));
}

/**
 * Some clients send milliseconds where AMQP asks for seconds.
 * @param {number} timestamp
 */
function when(timestamp) {
    return moment(timestamp < 1e11 ? timestamp * 1000 : timestamp < 1e14 ? timestamp : null);
}

/** @param {Found["lookup"]} lookup */
function lookUpForm(lookup) {
    const { by = lookup?.header ? "key" : "message-id", value = "" } = route().query;
    if (!lookup)
        return muted("To find messages by id or key, give this queue a policy with lookup or lookup-header.");
    return h("form.row", { onsubmit: submitToRoute },
        menu({ name: "by", value: by, "aria-label": "Look up by" },
            lookup.header ? [["key", lookup.header], "message-id"] : ["message-id"]),
        input("value", { type: "search", value, placeholder: "Exact value", "aria-label": "Value", class: "filter" }),
        h("button", {}, "Look up"));
}

/**
 * Makes a form's fields the page's parameters.
 * @param {SubmitEvent} event
 */
function submitToRoute(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (event.target)));
    location.hash = hereWith({ from: "", value: "", ...values });
    refresh();
}

/** @param {Queue} queue */
export async function messagesView(queue) {
    const target = path`queues/${queue.vhost}/${queue.name}`, stream = queue.type === "stream";
    const { by = "message-id", value, from = "" } = route().query;
    /** @type {Found} */
    let found;
    try {
        found = await get(`${target}/${value ? "lookup" : "messages"}`, { [by]: value, from, truncate: PREVIEW_BYTES });
    } catch (error) {
        return notice("warn", reasonOf(error), row(button("Try again", refresh, "small"),
            (value || from) && h("a", { href: hereWith({ value: "", from: "" }) }, "Browse from the start")));
    }
    return panel(
        h("div.toolbar", {}, lookUpForm(found.lookup),
            stream && h("form.row", { onsubmit: submitToRoute },
                input("from", { value: from, pattern: "\\d+", placeholder: "Offset", "aria-label": "Offset" }),
                h("button", {}, "Go")),
            h("div.pager", {}, button("Reload", refresh, "small"),
                from && h("a.button.small", { href: hereWith({ from: "" }) }, "First"),
                found.next && h("a.button.small", { href: hereWith({ from: found.next }) }, "Next"))),
        found.messages.map(message => messageView(target, message, stream)),
        !found.messages.length && h("p.empty", {}, value ? "No message has that value." : "No messages."));
}
