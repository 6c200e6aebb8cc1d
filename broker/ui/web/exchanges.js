// The list of exchanges, and one exchange.
import { get, path, send } from "./api.js";
import { bindingsFrom, bindingsTo } from "./bindings.js";
import { rangeMenu, rateChart, rateOf } from "./chart.js";
import { count, rate } from "./format.js";
import { ask, checkbox, deleteButton, field, inline, input, readTable, typeFields, vhostField } from "./forms.js";
import { publishButton } from "./messages.js";
import { go, quoted, scoped } from "./state.js";
import {
    backLink, badge, button, card, columns, exchangeLink, facts, figure, flags, getPage, heading, list, muted, pairs,
    panel, vhostBadge, vhostColumn,
} from "./widgets.js";

const ROWS_PER_PAGE = 50, DELAYED = "x-delayed-message";
const COMMON = { "alternate-exchange": "" };
/** @type {Record<string, Kind>} */
const TYPES = {
    direct: { hint: "To bindings with the same key.", suggestions: COMMON },
    topic: { hint: "To bindings whose pattern, with * and #, matches the key.", suggestions: COMMON },
    fanout: { hint: "To every binding.", suggestions: COMMON },
    headers: { hint: "To bindings whose arguments match the headers.", suggestions: COMMON },
    "x-consistent-hash": {
        hint: "To one binding, always the same for a key.",
        suggestions: { "hash-header": "", "hash-property": "message_id", ...COMMON },
    },
    [DELAYED]: {
        hint: "As its x-delayed-type (direct by default), once x-delay milliseconds have passed.",
        suggestions: { "x-delayed-type": "topic", ...COMMON },
    },
};

function declare() {
    const [typeField, entries] = typeFields(TYPES);
    ask("New exchange", "Declare", [
        field("Name", input("name", { required: true })),
        inline(vhostField(), typeField),
        inline(checkbox("Durable", "durable", true), checkbox("Auto-delete", "auto"), checkbox("Internal", "internal")),
        entries,
    ], async ({ name, vhost, type, durable, auto, internal }, data) => {
        await send("PUT", path`exchanges/${vhost}/${name}`, {
            type,
            durable: Boolean(durable),
            auto_delete: Boolean(auto),
            internal: Boolean(internal),
            arguments: { "x-delayed-type": type === DELAYED ? "direct" : undefined, ...readTable(data, "arguments") },
        });
        go(path`exchanges/${vhost}/${name}`);
        return `Declared exchange "${name}".`;
    });
}

/** @param {Exchange} exchange */
function features(exchange) {
    return [
        flags({ transient: !exchange.durable, "auto-delete": exchange.auto_delete, internal: exchange.internal }),
        exchange.policy && badge(`policy: ${exchange.policy}`),
        exchange.type === DELAYED && badge(`${count(exchange.messages_delayed)} pending`, "accent"),
    ];
}

/** @type {Page} */
export async function exchangesPage() {
    /** @type {Paged<Exchange>} */
    const found = await getPage(scoped("exchanges"), ROWS_PER_PAGE);
    return [
        heading("Exchanges", null, button("New exchange", declare, "primary.solid")),
        panel(list(found, exchange => [exchange.vhost, exchange.name], [
            { title: "Name", sort: "name", cell: exchange => exchangeLink(exchange.vhost, exchange.name) },
            vhostColumn(),
            { title: "Type", sort: "type", cell: exchange => exchange.type },
            { title: "Features", cell: features },
            figure("In", exchange => rate(rateOf(exchange.message_stats, "publish_in")),
                "message_stats.publish_in_details.rate"),
            figure("Out", exchange => rate(rateOf(exchange.message_stats, "publish_out")),
                "message_stats.publish_out_details.rate"),
        ], "exchanges")),
    ];
}

/** @type {Page} */
export async function exchangePage(vhost, name) {
    const target = path`exchanges/${vhost}/${name}`;
    /** @type {Exchange} */
    const exchange = await get(target);
    const delayed = exchange.type === DELAYED;
    return [
        heading(exchange.name || "Default exchange",
            [backLink("exchanges", "Exchanges"), badge(exchange.type, "accent"), vhostBadge(vhost), features(exchange)],
            rangeMenu(),
            !exchange.internal && publishButton(vhost, name, { headers: delayed ? { "x-delay": 60000 } : {} }),
            !name.startsWith("amq.") && deleteButton(`exchange ${quoted(exchange)}`,
                `Its bindings ${delayed ? "and pending messages " : ""}go with it, and publishes to it then fail.`,
                target, "exchanges")),
        columns(
            rateChart(exchange.message_stats, { publish_in: "In", publish_out: "Out" }),
            card("Settings", facts({
                "Virtual host": vhost,
                Routes: exchange.name ? TYPES[exchange.type]?.hint : "To the queue that the routing key names.",
                "Pending messages": delayed && count(exchange.messages_delayed),
                Arguments: pairs(exchange.arguments),
                Policy: exchange.policy || muted("none"),
            }))),
        exchange.name && await Promise.all([bindingsFrom(exchange), bindingsTo("exchange", exchange)]),
    ];
}
