// The list of queues, and one queue.
import { get, path, queryString, send } from "./api.js";
import { bindingsTo } from "./bindings.js";
import { rangeMenu, rateOf, trafficCharts } from "./chart.js";
import { consumerList } from "./connections.js";
import { copiesCard, copiesInBrief } from "./copies.js";
import { h } from "./dom.js";
import { bytes, count, duration, plural, rate } from "./format.js";
import { ask, checkbox, field, inline, input, readTable, remove, typeFields, vhostField } from "./forms.js";
import { groupsCard } from "./groups.js";
import { messagesView, publishButton } from "./messages.js";
import { go, quoted, route, scoped } from "./state.js";
import {
    backLink, badge, button, card, columns, facts, figure, flags, getPage, heading, list, muted, notice, pairs, panel,
    queueLink, status, tabs, tiles, vhostBadge, vhostColumn,
} from "./widgets.js";

const ROWS_PER_PAGE = 50;
const LOOKUP = { "x-lookup": true, "x-lookup-header": "" };
const COMMON = {
    "x-message-ttl": 60000, "x-expires": 1800000, "x-max-length": 100000, "x-max-length-bytes": 1073741824,
    "x-overflow": "reject-publish", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "",
    "x-single-active-consumer": true, ...LOOKUP,
};
/** @type {Record<string, Kind>} */
const TYPES = {
    default: { hint: "The virtual host's default type.", suggestions: COMMON },
    classic: { hint: "Mirrored if a policy says so.", suggestions: { ...COMMON, "x-max-priority": 10 } },
    quorum: { hint: "Mirrored on up to three nodes.", suggestions: { ...COMMON, "x-delivery-limit": 20 } },
    stream: {
        hint: "Keeps its messages after they are read, so they can be replayed.",
        suggestions: { "x-max-age": "7D", "x-max-length-bytes": 10737418240, "x-initial-cluster-size": 3, ...LOOKUP },
    },
};

function declare() {
    const [typeField, entries] = typeFields(TYPES);
    ask("New queue", "Declare", [
        field("Name", input("name", { required: true })),
        inline(vhostField(), typeField),
        inline(checkbox("Durable", "durable", true), checkbox("Delete when its last consumer goes", "auto")),
        entries,
    ], async ({ name, vhost, type, durable, auto }, data) => {
        await send("PUT", path`queues/${vhost}/${name}`, {
            durable: Boolean(durable),
            auto_delete: Boolean(auto),
            arguments: { "x-queue-type": type === "default" ? undefined : type, ...readTable(data, "arguments") },
        });
        go(path`queues/${vhost}/${name}`);
        return `Declared queue "${name}".`;
    });
}

/** @param {Queue} queue */
function features(queue) {
    return [
        badge(queue.type, queue.type === "classic" ? "neutral" : "accent"),
        flags({ transient: !queue.durable, exclusive: queue.exclusive, "auto-delete": queue.auto_delete }),
        queue.policy && badge(`policy: ${queue.policy}`),
    ];
}

/** @param {string} title @param {string} counter @returns {Column<Queue>} */
function rateColumn(title, counter) {
    return figure(title, queue => rate(queue.state === "running" ? rateOf(queue.message_stats, counter) : null),
        `message_stats.${counter}_details.rate`);
}

/** @type {Page} */
export async function queuesPage() {
    /** @type {Paged<Queue>} */
    const found = await getPage(scoped("queues"), ROWS_PER_PAGE);
    return [
        heading("Queues", null, button("New queue", declare, "primary.solid")),
        panel(list(found, queue => [queue.vhost, queue.name], [
            { title: "Name", sort: "name", cell: queue => queueLink(queue.vhost, queue.name) },
            vhostColumn(),
            { title: "Features", cell: features },
            { title: "Master", sort: "node", cell: copiesInBrief },
            { title: "State", sort: "state", cell: queue => status(queue.state) },
            figure("Ready", queue => count(queue.messages_ready), "messages_ready"),
            figure("Unacked", queue => count(queue.messages_unacknowledged), "messages_unacknowledged"),
            figure("Consumers", queue => count(queue.consumers), "consumers"),
            rateColumn("In", "publish"),
            rateColumn("Out", "deliver_get"),
        ], "queues")),
    ];
}

/** @param {Queue} queue @param {string} target */
function purge(queue, target) {
    ask(`Purge queue ${quoted(queue)}?`, "Purge",
        h("p", {}, `Its ready messages, now ${count(queue.messages_ready)}, are lost for good. `,
            "Those that consumers hold stay."),
        () => send("DELETE", `${target}/contents`).then(() => `Purged queue "${queue.name}".`), "danger");
}

/** @param {Queue} queue @param {string} target */
function deleteQueue({ vhost, name, messages, consumers = 0 }, target) {
    ask(`Delete queue ${quoted({ vhost, name })}?`, "Delete", [
        h("p", {},
            typeof messages === "number" &&
                `It has ${plural(messages, "message")} and ${plural(consumers, "consumer")}. `,
            "Its messages and bindings are lost for good, and its consumers are cancelled."),
        inline(checkbox("Only if it is empty", "empty"), checkbox("Only if it has no consumers", "unused")),
    ], async ({ empty, unused }) => {
        await remove(target + queryString({ "if-empty": empty && true, "if-unused": unused && true }), "queues");
        return `Deleted queue "${name}".`;
    }, "danger");
}

/** @param {Queue} queue */
async function overview(queue) {
    const stream = queue.type === "stream", age = (ms = 0) => duration(ms ? ms / 1000 : null);
    const [copies, groups] =
        await Promise.all([copiesCard(queue), stream && queue.state === "running" && groupsCard(queue)]);
    return [
        tiles({
            ...stream ? { Messages: count(queue.messages) } : {
                Ready: count(queue.messages_ready),
                "Oldest ready": age(queue.oldest_ready_age_ms),
                Unacked: count(queue.messages_unacknowledged),
                "Oldest unacked": age(queue.oldest_unacknowledged_age_ms),
            },
            Size: bytes(queue.message_bytes),
            Consumers: count(queue.consumers),
        }),
        groups,
        columns(trafficCharts(queue.message_stats, queue)),
        columns(copies, card("Settings", facts({
            "Virtual host": queue.vhost,
            Arguments: pairs(queue.arguments),
            Policy: queue.policy || muted("none"),
            "Operator policy": queue.operator_policy || undefined,
            "From policies": pairs(queue.effective_policy_definition),
        }))),
    ];
}

/** @type {Record<string, (queue: Queue) => Promise<Child>>} */
const TABS = {
    Overview: overview,
    Messages: messagesView,
    Bindings: queue => bindingsTo("queue", queue),
    Consumers: async queue => panel(consumerList(queue.consumer_details ?? [], true)),
};

/** @type {Page} */
export async function queuePage(vhost, name) {
    const target = path`queues/${vhost}/${name}`;
    const tab = Object.keys(TABS).find(label => label.toLowerCase() === route().query.tab) ?? "Overview";
    const tabTarget = (/** @type {string} */ label) => `${target}?tab=${label.toLowerCase()}`;
    /** @type {Queue} */
    const queue = await get(target);
    return [
        heading(name, [backLink("queues", "Queues"), status(queue.state), vhostBadge(vhost), features(queue)],
            tab === "Overview" && rangeMenu(),
            publishButton(vhost, "amq.default", { queue: name }),
            queue.type !== "stream" && button("Purge", () => purge(queue, target), "danger"),
            button("Delete", () => deleteQueue(queue, target), "danger")),
        queue.state === "down" && notice("bad", "No copy that could take over is up.",
            `Publishes to this queue are nacked until ${queue.node} returns.`),
        tabs(Object.keys(TABS).map(label => [label, tabTarget(label)]), tabTarget(tab)),
        h("div.stack", { "data-key": tab }, await TABS[tab](queue)),
    ];
}
