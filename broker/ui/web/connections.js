// Connections, their channels, and consumers.
import { get, path } from "./api.js";
import { rangeMenu, rateChart, rateOf } from "./chart.js";
import { h } from "./dom.js";
import { bytes, count, duration, moment, plain, rate } from "./format.js";
import { ask, field, input, remove } from "./forms.js";
import { may, scoped, state } from "./state.js";
import {
    backLink, button, card, columns, cutPage, facts, figure, flags, getPage, heading, link, list, muted, pairs, panel,
    queueLink, status, table, tabs, vhostColumn,
} from "./widgets.js";

const ROWS_PER_PAGE = 50;

/** @param {number} [value] */
function byteRate(value) {
    return `${bytes(value)}/s`;
}

/** @param {string} name @param {string} label */
function connectionLink(name, label = name) {
    return link(path`connections/${name}`, label);
}

/** @param {string} kind */
function pageOf(kind) {
    return getPage(state.vhost ? path`vhosts/${state.vhost}/${kind}` : kind, ROWS_PER_PAGE);
}

/** @param {string} current @param {Child} content */
function tabbed(current, content) {
    return [
        heading("Connections", !may("monitoring") && muted("Only your own are shown.")),
        tabs([["Connections", "connections"], ["Channels", "channels"], ["Consumers", "consumers"]], current),
        panel(content),
    ];
}

/** @type {Page} */
export async function connectionsPage() {
    /** @type {Paged<Connection>} */
    const found = await pageOf("connections");
    return tabbed("connections", list(found, connection => [connection.name], [
        { title: "Name", sort: "name", cell: ({ name, client_properties: client }) =>
            [connectionLink(name), muted(plain(client?.connection_name ?? ""))] },
        vhostColumn(),
        { title: "User", sort: "user", cell: connection => connection.user },
        { title: "Node", sort: "node", cell: connection => connection.node },
        { title: "State", sort: "state", cell: connection =>
            [status(connection.state), flags({ TLS: connection.ssl })] },
        figure("Channels", connection => count(connection.channels), "channels"),
        figure("From client", connection => byteRate(rateOf(connection, "recv_oct")), "recv_oct_details.rate"),
        figure("To client", connection => byteRate(rateOf(connection, "send_oct")), "send_oct_details.rate"),
    ], "connections"));
}

/** @type {Column<Channel>[]} */
const CHANNEL_COLUMNS = [
    { title: "State", cell: channel =>
        h("span.brief", {}, status(channel.state), flags({ confirms: channel.confirm, tx: channel.transactional })) },
    figure("Consumers", channel => count(channel.consumer_count)),
    figure("Prefetch", channel => count(channel.prefetch_count)),
    figure("Unacked", channel => count(channel.messages_unacknowledged)),
    figure("Unconfirmed", channel => count(channel.messages_unconfirmed)),
    figure("In", channel => rate(rateOf(channel.message_stats, "publish"))),
    figure("Out", channel => rate(rateOf(channel.message_stats, "deliver_get"))),
];

/** @type {Page} */
export async function channelsPage() {
    /** @type {Paged<Channel>} */
    const found = await pageOf("channels");
    return tabbed("channels", list(found, channel => [channel.name], [
        { title: "Channel", sort: "name", cell: channel =>
            connectionLink(channel.connection_details.name, channel.name) },
        vhostColumn(),
        { title: "User", sort: "user", cell: channel => channel.user },
        ...CHANNEL_COLUMNS,
    ], "channels"));
}

/** @param {Consumer[]} consumers @param {boolean} ofOneQueue */
export function consumerList(consumers, ofOneQueue) {
    return list(cutPage(consumers, ({ queue, consumer_tag: tag }) => `${queue.name} ${tag}`),
        consumer => [consumer.channel_details.name, consumer.consumer_tag], [
            !ofOneQueue && { title: "Queue", cell: ({ queue }) => queueLink(queue.vhost, queue.name) },
            { title: "Tag", cell: consumer => h("code", {}, consumer.consumer_tag) },
            { title: "Channel", cell: ({ channel_details: channel }) =>
                connectionLink(channel.connection_name, channel.name) },
            { title: "Features", cell: ({ ack_required: acks, exclusive, active = true, arguments: entries }) =>
                [flags({ "no acks": !acks, exclusive, waiting: !active }), pairs(entries)] },
            figure("Prefetch", consumer => count(consumer.prefetch_count)),
        ], "consumers");
}

/** @type {Page} */
export async function consumersPage() {
    return tabbed("consumers", consumerList(await get(scoped("consumers")), false));
}

/** @param {string} name */
function close(name) {
    ask(`Close ${name}?`, "Close connection", [
        h("p", {}, "Its unacknowledged messages are requeued, and its exclusive queues are deleted."),
        field("Reason, for the client", input("reason", { value: "Closed from the web UI", pattern: "[ -~]*",
            title: "Printable ASCII" })),
    ], async ({ reason }) => {
        await remove(path`connections/${name}`, "connections", { "X-Reason": reason });
        return "Closed the connection.";
    }, "danger");
}

/** @type {Page} */
export async function connectionPage(name) {
    /** @type {[Connection, Channel[]]} */
    const [connection, channels] =
        await Promise.all([get(path`connections/${name}`), get(path`connections/${name}/channels`)]);
    /** @type {Consumer[]} */
    const consumers =
        channels.some(channel => channel.consumer_count) ? await get(path`consumers/${connection.vhost}`) : [];
    const { capabilities, ...client } = connection.client_properties ?? {};
    return [
        heading(name,
            [backLink("connections", "Connections"), status(connection.state), flags({ TLS: connection.ssl })],
            rangeMenu(), button("Close", () => close(name), "danger")),
        columns(
            rateChart(connection, { recv_oct: "From client", send_oct: "To client" }, "Bytes per second", byteRate),
            card("Details", facts({
                User: connection.user,
                "Virtual host": connection.vhost,
                Node: connection.node,
                Protocol: connection.protocol,
                Connected: moment(connection.connected_at),
                Heartbeat: connection.timeout ? duration(connection.timeout) : "off",
                Client: pairs(client),
                Capabilities: flags(/** @type {Table} */ (capabilities ?? {})),
            }))),
        card("Channels", table(channels, channel => [channel.number],
            [{ title: "Number", cell: channel => channel.number }, ...CHANNEL_COLUMNS], "No channels.")),
        card("Consumers",
            consumerList(consumers.filter(consumer => consumer.channel_details.connection_name === name), false)),
    ];
}
