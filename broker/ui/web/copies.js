// A queue's master and slaves: how they are shown, and the orders that change them.
import { get, path, send } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { ask, field } from "./forms.js";
import { may } from "./state.js";
import { actionsColumn, badge, button, card, menu, muted, row, table } from "./widgets.js";

/** The fields of a queue that this module reads. */
export const COPY_FIELDS = "state,messages,node,slave_nodes,synchronised_slave_nodes,messages_to_sync";

/** @param {Queue} queue */
function laggards({ slave_nodes: slaves = [], synchronised_slave_nodes: synchronised = [] }) {
    return slaves.filter(node => !synchronised.includes(node));
}

/**
 * What a node holds of a queue.
 * @param {Queue} queue
 * @param {string} node
 */
export function copyOn(queue, node) {
    if (node === queue.node) {
        return queue.state === "running" ? h("span.badge.accent.solid", {}, "master")
            : badge(`master, ${queue.state}`, "bad");
    }
    if (!queue.slave_nodes?.includes(node))
        return muted("·");
    if (!laggards(queue).includes(node))
        return badge("slave", "accent");
    const missing = queue.messages_to_sync?.[node];
    return h("div.gauge.warn", {}, badge("slave, behind", "warn"), missing !== undefined && [
        muted(`${count(missing)} to fetch`),
        h("progress", { value: 1 - missing / Math.max(queue.messages ?? 0, missing, 1), "aria-label": "Catch-up" }),
    ]);
}

/**
 * The master's node, and how many slaves there are.
 * @param {Queue} queue
 */
export function copiesInBrief(queue) {
    const behind = laggards(queue).length, synchronised = (queue.slave_nodes?.length ?? 0) - behind;
    return h("span.brief", {}, queue.node, synchronised > 0 && badge(`+${synchronised}`, "accent"),
        behind > 0 && badge(`+${behind} behind`, "warn"));
}

/** @param {Queue} queue @param {object} order */
function give(queue, order) {
    return send("POST", path`queues/${queue.vhost}/${queue.name}/actions`, order);
}

/** @param {Queue} queue @param {Member[]} nodes */
function move(queue, nodes) {
    ask(`Move the master of "${queue.name}"`, "Move",
        field("To node", menu({ name: "node" }, nodes.map(node => node.name)),
            "The messages are copied there first if need be. Clients stay connected."),
        ({ node }) => give(queue, { action: "move", node }).then(() => `Moved the master to ${node}.`));
}

/** @param {Queue} queue */
function synchronise(queue) {
    ask(`Synchronise "${queue.name}"?`, "Synchronise",
        h("p", {}, "The slaves fetch the messages that they lack. The queue goes on serving meanwhile."),
        () => give(queue, { action: "sync" }).then(() => "The slaves have caught up."));
}

/** @param {Queue} queue @param {string} node */
function promote(queue, node) {
    ask(`Promote the slave on ${node}?`, "Promote and lose messages",
        h("p", {}, `This slave is not synchronised. Confirmed messages that it has not fetched from ${queue.node} ` +
            `are lost for good, and settled ones may return. If you can, start ${queue.node} instead.`),
        () => give(queue, { action: "promote", node, force: true }).then(() => `Promoted the slave on ${node}.`),
        "danger");
}

/** @param {Queue} queue */
export async function copiesCard(queue) {
    /** @type {Cluster} */
    const { nodes } = await get("cluster");
    const others = nodes.filter(node => node.state === "running" && node.name !== queue.node);
    const down = queue.state === "down", steers = may("administrator") && !queue.exclusive;
    return card("Copies", table([queue.node, ...queue.slave_nodes ?? []], node => [node], [
        { title: "Node", cell: node => node },
        { title: "Role", cell: node => copyOn(queue, node) },
        down && steers && actionsColumn(node =>
            node !== queue.node && button("Promote", () => promote(queue, node), "danger.small")),
    ], ""), !down && steers && row(
        laggards(queue).length > 0 && button("Synchronise", () => synchronise(queue), "small"),
        others.length > 0 && button("Move", () => move(queue, others), "small")));
}
