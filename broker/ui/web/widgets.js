// The parts that pages are made of.
import { ApiError, get, path } from "./api.js";
import { h, icon, valueOf } from "./dom.js";
import { count, plain } from "./format.js";
import { adjust, hereWith, route, state } from "./state.js";

/** @param {string} target @param {Child} label */
export function link(target, label) {
    return h("a.name", { href: `#/${target}` }, label);
}

/** @param {string} target @param {string} label */
export function backLink(target, label) {
    return h("a.back", { href: `#/${target}` }, label);
}

/** @param {string} vhost @param {string} name */
export function queueLink(vhost, name) {
    return link(path`queues/${vhost}/${name}`, name);
}

/** @param {string} vhost @param {string} name */
export function exchangeLink(vhost, name) {
    return link(path`exchanges/${vhost}/${name || "amq.default"}`, name || "(default)");
}

/** @param {Child} label @param {() => void} onclick @param {string} style Classes: primary, danger, small. */
export function button(label, onclick, style = "plain") {
    return h(`button.${style}`, { type: "button", onclick }, label);
}

/** @param {Child} label @param {Tone} tone */
export function badge(label, tone = "neutral") {
    return h(`span.badge.${tone}`, {}, label);
}

/** @param {Child} text */
export function muted(text) {
    return h("span.muted", {}, text);
}

/** @param {Child[]} children */
export function row(...children) {
    return h("div.row", {}, children);
}

/**
 * A badge for each name whose value is true.
 * @param {Record<string, unknown>} named
 */
export function flags(named) {
    return Object.keys(named).filter(name => named[name]).map(name => badge(name));
}

/**
 * Arguments, headers or a policy's definition.
 * @param {Table} entries
 */
export function pairs(entries = {}) {
    return Object.entries(entries).map(([key, value]) => h("span.pair", {}, muted(`${key}: `), plain(value)));
}

/**
 * A state that a node reported, of itself or of something on it.
 * @param {string} name
 */
export function status(name = "running") {
    const failed = ["down", "unreachable", "terminated", "error"].includes(name);
    const tone = failed ? "bad" : ["running", "idle"].includes(name) ? "good" : "warn";
    return h(`span.status.${tone}`, {}, name);
}

/** @param {"good" | "warn" | "bad"} tone @param {Child} title @param {Child[]} detail */
export function notice(tone, title, ...detail) {
    return h(`div.notice.${tone}`, {}, icon(tone), h("div", {}, h("strong", {}, title), " ", detail));
}

/** @param {Child} title @param {Child} detail @param {Child[]} actions */
export function heading(title, detail, ...actions) {
    return h("header.heading", {}, h("div", {}, h("h1", {}, title), row(detail)), row(actions));
}

/** @param {string} title @param {Child} body @param {Child[]} actions */
export function card(title, body, ...actions) {
    return h("section.card", { "data-key": title }, h("header", {}, h("h2", {}, title), row(actions)), body);
}

/**
 * Cards side by side, while there is room.
 * @param {Child[]} cards
 */
export function columns(...cards) {
    return h("div.columns", {}, cards);
}

/** @param {string} selector @param {Record<string, Child>} entries Those that are false or absent are left out. */
function described(selector, entries) {
    return h(selector, {}, Object.entries(entries).filter(([, value]) => value !== false && value !== undefined)
        .map(([name, value]) => h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value))));
}

/** @param {Record<string, Child>} entries */
export function facts(entries) {
    return described("dl.facts", entries);
}

/** @param {Record<string, Child>} entries */
export function tiles(entries) {
    return described("dl.tiles", entries);
}

/** @param {[string, string][]} choices Labels and targets. @param {string} current A target. */
export function tabs(choices, current) {
    return h("nav.tabs", {}, choices.map(([label, target]) =>
        h("a", { href: `#/${target}`, "aria-current": target === current && "page" }, label)));
}

/** @param {Attributes} attributes @param {(string | [string, string])[]} choices Values, or values and labels. */
export function menu(attributes, choices) {
    return h("select", { ...attributes, value: undefined }, choices.map(choice => {
        const [value, label] = typeof choice === "string" ? [choice, choice] : choice;
        return h("option", { value, selected: value === attributes.value, "data-key": value }, label);
    }));
}

/** @template R @param {Column<R>} column */
function columnHead({ title, sort, numeric }) {
    const { query } = route();
    const sorted = sort !== undefined && sort === (query.sort ?? "name");
    const reverse = sorted ? !query.reverse : numeric;
    return h(numeric ? "th.numeric" : "th",
        { scope: "col", "aria-sort": sorted && (query.reverse ? "descending" : "ascending") },
        sort ? h("a", { href: hereWith({ sort, reverse: reverse ? 1 : "", page: "" }) }, title) : title);
}

/**
 * @template R
 * @param {R[]} rows
 * @param {(row: R) => unknown[]} keyOf What tells a row from the others.
 * @param {(Column<R> | false)[]} offered
 * @param {string} whenEmpty
 */
export function table(rows, keyOf, offered, whenEmpty) {
    const shown = offered.flatMap(column => column || []);
    if (!rows.length)
        return h("p.empty", {}, whenEmpty);
    return h("div.scroll", {}, h("table", {},
        h("thead", {}, h("tr", {}, shown.map(columnHead))),
        h("tbody", {}, rows.map(item => h("tr", { "data-key": JSON.stringify(keyOf(item)) },
            shown.map(column => h(column.numeric ? "td.numeric" : "td", {}, column.cell(item))))))));
}

/** @template R @param {string} title @param {(row: R) => string} cell @param {string} [sort] @returns {Column<R>} */
export function figure(title, cell, sort) {
    return { title, cell, sort, numeric: true };
}

/** @template R @param {(row: R) => Child} cell @returns {Column<R>} */
export function actionsColumn(cell) {
    return { title: h("span.unseen", {}, "Actions"), cell, numeric: true };
}

/** @param {string} vhost */
export function vhostBadge(vhost) {
    return state.vhosts.length > 1 && badge(`vhost: ${vhost}`);
}

/**
 * Shown only while rows may come from several.
 * @returns {Column<{vhost: string}> | false}
 */
export function vhostColumn() {
    return !state.vhost && state.vhosts.length > 1 && { title: "Vhost", cell: item => item.vhost };
}

/**
 * The page of a list that the route asks for. The node filters, sorts and cuts it.
 * @param {string} target
 * @param {number} size
 * @param {Query} extra
 * @returns {Promise<Paged<any>>}
 */
export async function getPage(target, size, extra = {}) {
    const { name, sort = "name", reverse, page = "1" } = route().query;
    const query = { page_size: size, name, sort, sort_reverse: Boolean(reverse), ...extra };
    try {
        return await get(target, { ...query, page });
    } catch (error) {
        // The list may have shrunk since the page was chosen.
        if (error instanceof ApiError && error.status === 400 && page !== "1")
            adjust({ page: "" });
        throw error;
    }
}

/**
 * The same for a list that is already here.
 * @template R
 * @param {R[]} all
 * @param {(row: R) => string} nameOf
 */
export function cutPage(all, nameOf, size = 100) {
    const { name = "", page: wanted = "1" } = route().query;
    const matches = all.filter(item => nameOf(item).toLowerCase().includes(name.toLowerCase()));
    const pages = Math.ceil(matches.length / size), page = Math.max(1, Math.min(Number(wanted) || 1, pages));
    return {
        items: matches.slice((page - 1) * size, page * size),
        page,
        page_size: size,
        page_count: pages,
        filtered_count: matches.length,
    };
}

let typing = 0;

/**
 * A table between its filter and its pager.
 * @template R
 * @param {Paged<R>} found
 * @param {(row: R) => unknown[]} keyOf
 * @param {(Column<R> | false)[]} offered
 * @param {string} nouns
 * @param {Child[]} tools
 */
export function list(found, keyOf, offered, nouns, ...tools) {
    const { name = "" } = route().query;
    const before = (found.page - 1) * found.page_size, last = before + found.items.length;
    const oninput = (/** @type {Event} */ event) => {
        const here = route().target;
        clearTimeout(typing);
        typing = setTimeout(() => route().target === here && adjust({ name: valueOf(event), page: "" }), 120);
    };
    const turn = (/** @type {string} */ label, /** @type {number} */ page) => h("button.small",
        { type: "button", disabled: page < 1 || page > found.page_count, onclick: () => adjust({ page }) }, label);
    return [
        h("div.toolbar", {},
            h("input.filter", { type: "search", placeholder: `Filter ${nouns}`, "aria-label": `Filter ${nouns}`,
                value: name, oninput }),
            row(tools),
            h("div.pager", {},
                last > before && muted(`${count(before + 1)}–${count(last)} of ${count(found.filtered_count)}`),
                found.page_count > 1 && [turn("Previous", found.page - 1), turn("Next", found.page + 1)])),
        table(found.items, keyOf, offered, name ? `No ${nouns} match the filter.` : `No ${nouns}.`),
    ];
}

/** @param {Child[]} children */
export function panel(...children) {
    return h("section.card", {}, children);
}
