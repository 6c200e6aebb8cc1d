// Users, virtual hosts, and the permissions between them.
import { get, path, send } from "./api.js";
import { rangeMenu, rateOf, trafficCharts } from "./chart.js";
import { h } from "./dom.js";
import { count, rate } from "./format.js";
import { ask, checkbox, deleteButton, field, inline, input, refuseNamesake, remove, vhostField } from "./forms.js";
import { go, state } from "./state.js";
import {
    actionsColumn, backLink, badge, button, card, columns, cutPage, figure, heading, link, list, menu, muted, panel,
    row, table,
} from "./widgets.js";

const TAGS = ["management", "policymaker", "monitoring", "administrator", "impersonator"];
const PATTERNS = { configure: "Configure", write: "Write", read: "Read" };
const GRANTS = /** @type {const} */ ({
    permissions: { title: "Permissions", patterns: ["configure", "write", "read"], none: "No permissions." },
    "topic-permissions": { title: "Topic permissions", patterns: ["write", "read"], none: "Every key is allowed." },
});

/** @param {string} name */
function userLink(name) {
    return link(path`users/${name}`, name);
}

/** @param {string} name */
function vhostLink(name) {
    return link(path`vhosts/${name}`, name);
}

/** @param {keyof GRANTS} kind @param {Partial<Permission>} known */
function grant(kind, known) {
    const { title, patterns } = GRANTS[kind];
    ask(`Set ${title.toLowerCase()}`, "Save", [
        inline(field("User", input("user", { value: known.user, readonly: known.user !== undefined, required: true })),
            known.vhost === undefined ? vhostField()
                : field("Virtual host", input("vhost", { value: known.vhost, readonly: true }))),
        kind !== "permissions" && field("Exchange",
            input("exchange", { value: known.exchange ?? "amq.topic", readonly: known.exchange !== undefined })),
        inline(patterns.map(name => field(PATTERNS[name], input(name, { value: known[name] ?? ".*" })))),
        muted(`Regular expressions for ${kind === "permissions" ? "names" : "keys"}. An empty one allows nothing.`),
    ], async ({ user, vhost, ...body }) => {
        await send("PUT", path`${kind}/${vhost}/${user}`, body);
        return `Saved the ${title.toLowerCase()} of "${user}" in "${vhost}".`;
    });
}

/** @param {keyof GRANTS} kind @param {Permission} permission */
function revoke(kind, { user, vhost, exchange }) {
    const target = path`${kind}/${vhost}/${user}` + (exchange === undefined ? "" : path`/${exchange || "amq.default"}`);
    ask(`Clear the ${GRANTS[kind].title.toLowerCase()} of "${user}" in "${vhost}"?`, "Clear",
        h("p", {}, kind === "permissions" ? "The user can then do nothing there, on open connections too."
            : `The user can then use every routing key on "${exchange}".`),
        () => send("DELETE", target).then(() => "Cleared."), "danger");
}

/** @param {string} target A user or a virtual host. @param {{user: string} | {vhost: string}} known */
function permissionCards(target, known) {
    return Promise.all(/** @type {(keyof GRANTS)[]} */ (Object.keys(GRANTS)).map(async kind => {
        const { title, patterns, none } = GRANTS[kind];
        /** @type {Permission[]} */
        const permissions = await get(`${target}/${kind}`);
        return card(title, table(permissions, ({ user, vhost, exchange }) => [user, vhost, exchange], [
            "user" in known ? { title: "Virtual host", cell: permission => vhostLink(permission.vhost) }
                : { title: "User", cell: permission => userLink(permission.user) },
            kind !== "permissions" && { title: "Exchange", cell: permission => permission.exchange },
            ...patterns.map(name => ({
                title: PATTERNS[name],
                cell: (/** @type {Permission} */ permission) =>
                    permission[name] ? h("code", {}, permission[name]) : muted("nothing"),
            })),
            actionsColumn(permission => [
                button("Edit", () => grant(kind, permission), "small"),
                button("Clear", () => revoke(kind, permission), "danger.small"),
            ]),
        ], none), button(`Set ${title.toLowerCase()}`, () => grant(kind, known), "small"));
    }));
}

/** @param {User} [old] */
function editUser(old) {
    const secret = { type: "password", autocomplete: "new-password", required: !old };
    ask(old ? `Edit user "${old.name}"` : "New user", "Save", [
        !old && field("Name", input("name", { required: true })),
        inline(field("Password", input("password", secret), old && "Leave it empty to keep the present one."),
            field("Password again", input("again", secret))),
        h("fieldset", {}, h("legend", {}, "Tags"), row([...new Set([...TAGS, ...old?.tags ?? []])].map(tag =>
            checkbox(tag, "tags", old?.tags.includes(tag), tag)))),
    ], async ({ name = old?.name ?? "", password, again }, data) => {
        if (password !== again)
            throw new Error("The two passwords differ.");
        if (!old)
            await refuseNamesake("users", name);
        const tags = data.getAll("tags");
        await (password ? send("PUT", path`users/${name}`, { password, tags })
            : send("PUT", path`users/${name}/tags`, { tags }));
        go(path`users/${name}`);
        return `Saved user "${name}".`;
    });
}

/** @type {Page} */
export async function usersPage() {
    /** @type {[User[], Permission[]]} */
    const [users, permissions] = await Promise.all([get("users"), get("permissions")]);
    return [
        heading("Users", null, button("New user", () => editUser(), "primary.solid")),
        panel(list(cutPage(users, user => user.name), user => [user.name], [
            { title: "Name", cell: user => userLink(user.name) },
            { title: "Tags", cell: user => user.tags.map(tag => badge(tag)) },
            { title: "Virtual hosts", cell: user => namesOrNone(permissions, "user", user.name) },
        ], "users")),
    ];
}

/**
 * The other side of someone's permissions.
 * @param {Permission[]} all
 * @param {"user" | "vhost"} side
 * @param {string} name
 */
function namesOrNone(all, side, name) {
    const others = all.filter(permission => permission[side] === name);
    return others.length ? row(others.map(({ user, vhost }) => side === "user" ? vhostLink(vhost) : userLink(user)))
        : badge("none", "warn");
}

/** @type {Page} */
export async function userPage(name) {
    const target = path`users/${name}`;
    /** @type {[User, Child]} */
    const [user, cards] = await Promise.all([get(target), permissionCards(target, { user: name })]);
    return [
        heading(name, [backLink("users", "Users"), user.tags.map(tag => badge(tag))],
            button("Edit", () => editUser(user)),
            deleteButton(`user "${name}"`, name === state.user?.name ? "This is you: your own login ends at once."
                : "The user's connections are closed on every node.", target, "users")),
        cards,
    ];
}

function newVhost() {
    ask("New virtual host", "Create", [
        inline(field("Name", input("name", { required: true })),
            field("Default queue type", menu({ name: "default_queue_type" }, ["classic", "quorum", "stream"]))),
        field("Description", input("description")),
    ], async ({ name, ...body }) => {
        await refuseNamesake("vhosts", name);
        await send("PUT", path`vhosts/${name}`, body);
        go(path`vhosts/${name}`);
        return `Created virtual host "${name}".`;
    });
}

/** @type {Page} */
export async function vhostsPage() {
    /** @type {[Vhost[], Permission[]]} */
    const [vhosts, permissions] = await Promise.all([get("vhosts"), get("permissions")]);
    return [
        heading("Virtual hosts", null, button("New virtual host", newVhost, "primary.solid")),
        panel(list(cutPage(vhosts, vhost => vhost.name), vhost => [vhost.name], [
            { title: "Name", cell: vhost => vhostLink(vhost.name) },
            { title: "Description", cell: vhost => vhost.description },
            { title: "Users", cell: vhost => namesOrNone(permissions, "vhost", vhost.name) },
            figure("Ready", vhost => count(vhost.messages_ready)),
            figure("Unacked", vhost => count(vhost.messages_unacknowledged)),
            figure("In", vhost => rate(rateOf(vhost.message_stats, "publish"))),
            figure("Out", vhost => rate(rateOf(vhost.message_stats, "deliver_get"))),
        ], "virtual hosts")),
    ];
}

/** @param {string} name */
function deleteVhost(name) {
    ask(`Delete virtual host "${name}"?`, "Delete", [
        h("p", {}, "All its queues, messages, exchanges, policies and permissions are lost for good."),
        field("Type its name to confirm", input("typed", { required: true })),
    ], async ({ typed }) => {
        if (typed !== name)
            throw new Error("That is not its name.");
        await remove(path`vhosts/${name}`, "vhosts");
        return `Deleted virtual host "${name}".`;
    }, "danger");
}

/** @type {Page} */
export async function vhostPage(name) {
    const target = path`vhosts/${name}`;
    /** @type {[Vhost, Child]} */
    const [vhost, cards] = await Promise.all([get(target), permissionCards(target, { vhost: name })]);
    return [
        heading(name, [backLink("vhosts", "Virtual hosts"), muted(vhost.description)],
            rangeMenu(), button("Delete", () => deleteVhost(name), "danger")),
        columns(trafficCharts(vhost.message_stats, vhost)),
        cards,
    ];
}
