// Shovels and federation. URIs come from the status lists, which leave credentials out, and never from parameters.
import { get, path, send } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import {
    ask, deleteButton, field, inline, input, readTable, refuseNamesake, tableField, vhostField,
} from "./forms.js";
import { may, quoted, scoped } from "./state.js";
import {
    actionsColumn, badge, button, card, cutPage, exchangeLink, figure, flags, heading, list, menu, muted, panel,
    queueLink, status, table, tabs, vhostColumn,
} from "./widgets.js";

const UPSTREAM = "federation-upstream";

/**
 * @param {string} component
 * @param {string} noun
 * @param {Child} fields
 * @param {Table} suggestions
 * @param {(values: Values) => Table} valueOf
 */
function create(component, noun, fields, suggestions, valueOf) {
    ask(`New ${noun}`, "Create", [
        inline(field("Name", input("name", { required: true })), vhostField()),
        fields,
        tableField("Further keys", "keys", suggestions),
    ], async (values, data) => {
        const target = path`parameters/${component}/${values.vhost}`;
        await refuseNamesake(target, values.name);
        const value = { ...valueOf(values), ...readTable(data, "keys") };
        await send("PUT", target + path`/${values.name}`, { value });
        return `Created ${noun} "${values.name}".`;
    });
}

/** @param {string} label @param {string} name @param {string} [hint] */
function uriField(label, name, hint) {
    return field(label, input(name, { placeholder: "amqp://user:password@host/vhost", required: !hint }), hint);
}

function newShovel() {
    const ends = Object.entries({ src: "Source", dest: "Destination" });
    create("shovel", "shovel", ends.map(([end, label]) => [
        uriField(`${label} URI`, `${end}-uri`, "Leave it empty for this cluster and virtual host."),
        inline(field(label, menu({ name: `${end}-kind` }, ["queue", "exchange"])),
            field("Its name", input(`${end}-name`, { required: true }))),
    ]), { "src-delete-after": "queue-length", "src-exchange-key": "#", "dest-exchange-key": "" },
    values => Object.fromEntries(ends.flatMap(([end]) => [
        [`${end}-uri`, values[`${end}-uri`] || path`amqp:///${values.vhost}`],
        [`${end}-${values[`${end}-kind`]}`, values[`${end}-name`]],
    ])));
}

function newUpstream() {
    create(UPSTREAM, "upstream", uriField("URI", "uri"), { expires: 3600000, "max-hops": 1, "message-ttl": 60000 },
        ({ uri }) => ({ uri }));
}

/** @param {string} what @param {string} target */
function restartButton(what, target) {
    return button("Restart", () => ask(`Restart ${what}?`, "Restart",
        h("p", {}, "It connects anew. Messages that are on their way may arrive twice."),
        () => send("DELETE", `${target}/restart`).then(() => `Restarted ${what}.`)), "small");
}

/** @param {Child} main @param {string | undefined} detail */
function withDetail(main, detail) {
    return [main, detail && h("small", {}, detail)];
}

/** @param {string | undefined} queue @param {string | undefined} exchange @param {string | undefined} uri */
function endCell(queue, exchange, uri) {
    return withDetail(queue ?? (exchange !== undefined && [exchange, " ", badge("exchange")]), uri);
}

/** @param {string} current @param {Child} action */
function tabbedHeading(current, action) {
    return [
        heading("Shovels and federation", null, may("policymaker") && action),
        tabs([["Shovels", "shovels"], ["Federation", "federation"]], current),
    ];
}

/** @type {Page} */
export async function shovelsPage() {
    /** @type {Shovel[]} */
    const shovels = await get(scoped("shovels"));
    return [
        tabbedHeading("shovels", button("New shovel", newShovel, "primary.solid")),
        panel(list(cutPage(shovels, shovel => shovel.name), shovel => [shovel.vhost, shovel.name], [
            { title: "Name", cell: shovel => withDetail(h("strong", {}, shovel.name), shovel.node) },
            vhostColumn(),
            { title: "From", cell: shovel => endCell(shovel.src_queue, shovel.src_exchange, shovel.src_uri) },
            { title: "To", cell: shovel => endCell(shovel.dest_queue, shovel.dest_exchange, shovel.dest_uri) },
            { title: "State", cell: ({ state, blocked_status: flow, reason }) =>
                withDetail([status(state), flags({ blocked: flow === "blocked" })], reason) },
            figure("Forwarded", shovel => count(shovel.forwarded)),
            figure("Pending", shovel => count(shovel.pending)),
            may("policymaker") && actionsColumn(shovel => {
                const what = `shovel ${quoted(shovel)}`, target = path`shovels/vhost/${shovel.vhost}/${shovel.name}`;
                return [restartButton(what, target), deleteButton(what,
                    "It stops. A queue that it made for a source exchange is deleted, with its messages.", target)];
            }),
        ], "shovels")),
    ];
}

async function upstreamsCard() {
    /** @type {{vhost: string, name: string}[]} */
    const upstreams = await get(scoped(`parameters/${UPSTREAM}`), { columns: "vhost,name" });
    return card("Upstreams", table(upstreams, ({ vhost, name }) => [vhost, name], [
        { title: "Name", cell: upstream => h("strong", {}, upstream.name) },
        vhostColumn(),
        actionsColumn(upstream => deleteButton(`upstream ${quoted(upstream)}`,
            "Its links end. Messages that wait upstream for a federated exchange are deleted.",
            path`parameters/${UPSTREAM}/${upstream.vhost}/${upstream.name}`)),
    ], "No upstreams."), muted("A policy with federation-upstream says what is federated."));
}

/** @type {Page} */
export async function federationPage() {
    /** @type {[FederationLink[], Child]} */
    const [links, upstreams] =
        await Promise.all([get(scoped("federation-links")), may("policymaker") && upstreamsCard()]);
    return [
        tabbedHeading("federation", button("New upstream", newUpstream, "primary.solid")),
        panel(list(cutPage(links, link => `${link[link.type]} ${link.upstream}`), link => [link.vhost, link.id], [
            { title: "Name", cell: link =>
                (link.type === "queue" ? queueLink : exchangeLink)(link.vhost, link[link.type]) },
            vhostColumn(),
            { title: "Type", cell: link => link.type },
            { title: "Upstream", cell: link => withDetail(link.upstream, link.uri) },
            { title: "State", cell: link => withDetail(status(link.status), link.error) },
            { title: "Node", cell: link => link.node },
            figure("Forwarded", link => count(link.forwarded)),
            may("policymaker") && actionsColumn(link => restartButton(`the link to "${link.upstream}"`,
                path`federation-links/vhost/${link.vhost}/${link.id}/${link.node}`)),
        ], "links")),
        upstreams,
    ];
}
