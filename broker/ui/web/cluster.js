// The first page: the cluster's health, its nodes, its traffic, and where each queue's copies are.
import { get, send } from "./api.js";
import { historyQuery, rangeMenu, rateOf, trafficCharts } from "./chart.js";
import { copyOn, COPY_FIELDS } from "./copies.js";
import { h } from "./dom.js";
import { bytes, count, duration, plural, rate } from "./format.js";
import { ask } from "./forms.js";
import { may, scoped } from "./state.js";
import {
    badge, button, card, columns, figure, getPage, heading, link, list, muted, notice, queueLink, row, status, tiles,
    vhostColumn,
} from "./widgets.js";

const QUEUES_PER_PAGE = 15, MOST_NAMED = 5;

/** @param {Member} node */
function isUp(node) {
    return node.state !== "down";
}

/** @param {Cluster} cluster */
function health(cluster) {
    const absence = cluster.nodes.filter(node => node.state !== "running")
        .map(node => `${node.name} is ${node.state}.`).join(" ");
    const margin = cluster.spare_failures
        ? `The cluster has a majority, and can take ${plural(cluster.spare_failures, "node failure")}.`
        : cluster.nodes.length > 1 ? "The cluster has a majority, but one more failure would end it."
            : "This is a single node, so no queue has a second copy.";
    return [
        !cluster.majority
            ? notice("bad", "No majority.", absence, " Definitions cannot change, and mirrored queues wait.")
            : absence ? notice("warn", absence, margin)
                : !cluster.alarms.length && notice("good", "All nodes are up.", margin),
        cluster.problem && notice("warn", "Problem:", cluster.problem),
        cluster.alarms.map(({ node, resource }) =>
            notice("bad", `${node} has a ${resource} alarm.`, "Publishers are blocked on every node until it clears.")),
    ];
}

/** Names the first few queues that have no master. They sort before those that run. */
async function strandedNotice() {
    /** @type {Paged<Queue>} */
    const { items } =
        await get("queues", { page: 1, page_size: MOST_NAMED + 1, sort: "state", columns: "vhost,name,state" });
    const down = items.filter(queue => queue.state === "down");
    return down.length > 0 && notice("bad", "Queues are down,", "with no copy that could take over:",
        row(down.slice(0, MOST_NAMED).map(queue => queueLink(queue.vhost, queue.name)),
            down.length > MOST_NAMED && link("queues?sort=state", "and more")));
}

/**
 * The nodes on a circle, numbered as in the list beside it.
 * @param {Cluster} cluster
 */
function ring({ nodes, majority, leader }) {
    const voters = nodes.filter(node => node.voter), radius = nodes.length > 8 ? 10 : 17;
    const places = nodes.map((node, index) => {
        const angle = 2 * Math.PI * index / nodes.length;
        return { node, index, x: 100 + 76 * Math.sin(angle), y: 100 - 76 * Math.cos(angle) };
    });
    const arcs = places.map(({ node, x, y }, index) => {
        const next = places[(index + 1) % places.length];
        return h(`path.arc.${isUp(node) && isUp(next.node) ? "good" : "bad"}`,
            { d: `M${x} ${y}A76 76 0 ${nodes.length > 1 ? 0 : 1} 1 ${next.x - 0.01} ${next.y}` });
    });
    const summary = `${voters.filter(isUp).length} of ${voters.length}`;
    return h("svg.ring", { viewBox: "0 0 200 200", role: "img", "aria-label": `${summary} voters are up` }, arcs,
        places.map(({ node, index, x, y }) => h(`g.${toneOf(node)}`, {},
            node.name === leader && h("circle.halo", { cx: x, cy: y, r: radius + 5 }),
            h("circle", { cx: x, cy: y, r: radius }), h("text", { x, y }, index + 1))),
        h("text.figure", { x: 100, y: 90 }, summary),
        h("text.caption", { x: 100, y: 112 }, "voters up"),
        h(`text.caption.${majority ? "good" : "bad"}`, { x: 100, y: 128 }, majority ? "majority" : "no majority"));
}

/** @param {Member} node */
function toneOf(node) {
    return !isUp(node) ? "bad" : node.state !== "running" || node.alarms.length ? "warn" : "good";
}

/** @param {string} label @param {number} share How near the alarm is, from 0 to 1. @param {string} text */
function gauge(label, share, text) {
    return h(`div.gauge.${share >= 1 ? "bad" : share > 0.8 ? "warn" : "good"}`, {}, muted(label), h("span", {}, text),
        h("progress", { value: Math.min(share || 0, 1), "aria-label": `${label}: nearness to the alarm` }));
}

/** @param {Member} node @param {number} index @param {Cluster} cluster @param {Resources | undefined} used */
function nodeRow(node, index, cluster, used) {
    return h("li.node", { "data-key": node.name },
        h(`span.number.${toneOf(node)}`, {}, index + 1),
        h("div", {},
            row(h("strong", {}, node.name), status(node.state)),
            row(badge(node.type === "ram" ? "RAM" : "disk"),
                node.name === cluster.leader ? badge("leader", "accent") : badge(node.voter ? "voter" : "follower"),
                node.alarms.map(({ resource }) => badge(`${resource} alarm`, "bad")),
                isUp(node) && muted(`up ${duration(node.uptime)}`))),
        used?.running && [
            gauge("Memory", used.mem_used / used.mem_limit, `${bytes(used.mem_used)} of ${bytes(used.mem_limit)}`),
            gauge("Disk", used.disk_free_limit / used.disk_free, `${bytes(used.disk_free)} free`),
        ]);
}

/** @param {Member[]} nodes @param {Paged<Queue>} queues */
function placement(nodes, queues) {
    const rebalance = () => ask("Rebalance masters?", "Rebalance",
        h("p", {}, "Spreads the masters of mirrored queues evenly among their synchronised copies. Clients stay " +
            "connected."),
        () => send("POST", "rebalance/queues", {}).then(() => "Rebalanced the masters."));
    return card("Masters and slaves", list(queues, queue => [queue.vhost, queue.name], [
        { title: "Queue", sort: "name", cell: queue => queueLink(queue.vhost, queue.name) },
        vhostColumn(),
        ...nodes.map(node => ({ title: node.name, cell: (/** @type {Queue} */ queue) => copyOn(queue, node.name) })),
        figure("Messages", queue => count(queue.messages), "messages"),
    ], "queues"), may("administrator") && nodes.length > 1 && button("Rebalance", rebalance, "small"));
}

/** @type {Page} */
export async function clusterPage() {
    /** @type {[Cluster, Overview, Resources[], Paged<Queue>]} */
    const [cluster, overview, resources, queues] = await Promise.all([
        get("cluster"),
        get("overview", historyQuery()),
        may("monitoring") ? get("nodes") : [],
        getPage(scoped("queues"), QUEUES_PER_PAGE, { columns: `vhost,name,${COPY_FIELDS}` }),
    ]);
    const totals = overview.object_totals;
    return [
        heading("Cluster",
            muted(`${cluster.cluster_name} · Warren ${overview.product_version} · seen from ${overview.node}`),
            rangeMenu()),
        health(cluster),
        !cluster.nodes.every(isUp) && await strandedNotice(),
        tiles({
            Published: rate(rateOf(overview.message_stats, "publish")),
            Delivered: rate(rateOf(overview.message_stats, "deliver_get")),
            Messages: count(overview.queue_totals.messages ?? 0),
            Queues: link("queues", count(totals.queues)),
            Connections: link("connections", count(totals.connections)),
            Consumers: link("consumers", count(totals.consumers)),
        }),
        card("Nodes", h("div.nodes", {}, ring(cluster), h("ul", {}, cluster.nodes.map((node, index) =>
            nodeRow(node, index, cluster, resources.find(({ name }) => name === node.name)))))),
        columns(trafficCharts(overview.message_stats, overview.queue_totals)),
        placement(cluster.nodes, queues),
    ];
}
