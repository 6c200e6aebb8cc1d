// One search over pages and every kind of object that the user may see.
import { get, path } from "./api.js";
import { h, patch, stepFocus } from "./dom.js";
import { count } from "./format.js";
import { modal, reasonOf } from "./forms.js";
import { may, state } from "./state.js";
import { badge, muted } from "./widgets.js";

const MOST_OF_A_KIND = 6, TYPING_MS = 120;

/** @typedef {{kind: string, name: string, vhost?: string, target: string}} Hit */

/** @param {string} name @param {string} text */
function contains(name, text) {
    return name.toLowerCase().includes(text.toLowerCase());
}

/** @param {string} text @returns {Promise<Hit[]>} */
async function findObjects(text) {
    /**
     * @param {string} kind
     * @param {string} list
     * @param {(name: string, vhost: string) => string} targetOf
     * @param {boolean} paged Whether the node filters this list.
     */
    const find = async (kind, list, targetOf, paged) => {
        const paging = paged && { page: 1, page_size: MOST_OF_A_KIND, name: text };
        const found = await get(list, { columns: "name,vhost", ...paging });
        /** @type {{name: string, vhost: string}[]} */
        const items = paged ? found.items : found;
        const matches = items.filter(({ name }) => contains(name, text));
        const total = paged ? found.filtered_count : matches.length;
        const all = { kind, name: `All ${count(total)} matches…`, target: list + path`?name=${text}` };
        return [
            ...matches.slice(0, MOST_OF_A_KIND)
                .map(({ name, vhost }) => ({ kind, name, vhost, target: targetOf(name, vhost) })),
            ...total > MOST_OF_A_KIND ? [all] : [],
        ];
    };
    return (await Promise.all([
        find("queue", "queues", (name, vhost) => path`queues/${vhost}/${name}`, true),
        find("exchange", "exchanges", (name, vhost) => path`exchanges/${vhost}/${name}`, true),
        find("connection", "connections", name => path`connections/${name}`, true),
        may("policymaker") ? find("policy", "policies", name => path`policies?name=${name}`, false) : [],
        may("administrator") ? find("user", "users", name => path`users/${name}`, false) : [],
        may("administrator") ? find("virtual host", "vhosts", name => path`vhosts/${name}`, false) : [],
    ])).flat();
}

/** @param {Section[]} sections */
export function openSearch(sections) {
    const box = h("input", { type: "text", placeholder: "Search by name", "aria-label": "Search by name" });
    const results = h("div.results", { onclick: () => dialog.close() });
    const dialog = modal("Search", box, results);
    let typing = 0, shownFor = "";
    const show = async () => {
        const text = box.value;
        /** @type {Hit[]} */
        const hits = sections.filter(({ title }) => contains(title, text))
            .map(({ title, target }) => ({ kind: "page", name: title, target }));
        let problem = "Nothing has that name.";
        try {
            hits.push(...text ? await findObjects(text) : []);
        } catch (error) {
            problem = reasonOf(error);
        }
        if (text !== box.value)
            return;
        shownFor = text;
        hits.sort((a, b) => Number(b.name === text) - Number(a.name === text));
        patch(results, !hits.length && h("p.empty", {}, problem), hits.map(({ kind, name, vhost, target }) =>
            h("a", { href: `#/${target}` }, h("span", {}, name),
                state.vhosts.length > 1 && muted(vhost), badge(kind))));
    };
    box.oninput = () => {
        clearTimeout(typing);
        typing = setTimeout(show, TYPING_MS);
    };
    dialog.classList.add("search");
    dialog.onkeydown = async event => {
        if (event.key === "ArrowDown" || event.key === "ArrowUp") {
            event.preventDefault();
            stepFocus([box, ...results.querySelectorAll("a")], event.key === "ArrowDown" ? 1 : -1);
        } else if (event.key === "Enter" && event.target === box) {
            event.preventDefault();
            if (shownFor !== box.value)
                await show();
            results.querySelector("a")?.click();
        }
    };
    show();
}
