// Shortcuts. Everything can also be reached with Tab and Enter.
import { h, stepFocus } from "./dom.js";
import { modal } from "./forms.js";
import { allowedSections } from "./routes.js";
import { openSearch } from "./search.js";
import { go, state } from "./state.js";
import { button, facts } from "./widgets.js";

const ROWS = "main tbody td:first-child a, main summary";

/** @param {string} selector @returns {HTMLElement | null} */
function find(selector) {
    return document.querySelector(selector);
}

/** @type {Record<string, [string, () => void]>} */
const SHORTCUTS = {
    s: ["Search everything (also Ctrl+K)", () => openSearch(allowedSections())],
    "/": ["Filter this list", () => find("main .filter")?.focus()],
    j: ["Next row", () => stepFocus(document.querySelectorAll(ROWS), 1)],
    k: ["Previous row", () => stepFocus(document.querySelectorAll(ROWS), -1)],
    n: ["New, or publish", () => find(".heading .primary")?.click()],
    "?": ["These shortcuts", showShortcuts],
};

export function showShortcuts() {
    const dialog = modal("Shortcuts", h("h2", {}, "Shortcuts"), facts(Object.fromEntries([
        ...Object.entries(SHORTCUTS).map(([key, [label]]) => [label, h("kbd", {}, key)]),
        ...allowedSections().map(({ title, key }) => [title, [h("kbd", {}, "g"), " ", h("kbd", {}, key)]]),
    ])), h("footer", {}, button("Close", () => dialog.close())));
}

let previousKey = "";

/** @param {KeyboardEvent} event @returns {(() => void) | undefined} */
function actionFor({ key, ctrlKey, metaKey, altKey, target }) {
    const section = previousKey === "g" && allowedSections().find(candidate => candidate.key === key);
    previousKey = "";
    if (ctrlKey || metaKey || altKey)
        return key === "k" && !altKey ? SHORTCUTS.s[1] : undefined;
    if (target instanceof HTMLElement && target.matches("input, select, textarea"))
        return key === "ArrowDown" && target.matches(".filter") ? SHORTCUTS.j[1] : undefined;
    previousKey = key;
    return section ? () => go(section.target) : SHORTCUTS[key]?.[1];
}

/** @param {KeyboardEvent} event */
export function onKeyDown(event) {
    const action = state.user && !find("dialog[open]") && actionFor(event);
    if (action) {
        event.preventDefault();
        action();
    }
}
