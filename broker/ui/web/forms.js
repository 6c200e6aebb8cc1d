// Dialogs, and the fields in them. A dialog is outside the page, so no refresh touches what is typed in it.
import { get, send, takeWarnings } from "./api.js";
import { h, patch } from "./dom.js";
import { parseJson, plain } from "./format.js";
import { go, refresh, state, suspend } from "./state.js";
import { button, menu, notice, row } from "./widgets.js";

const TOAST_MS = 5000;

export const toasts = h("div.toasts", { role: "status" });

/** @param {string} text @param {"good" | "warn" | "bad"} tone */
export function toast(text, tone = "good") {
    const shown = toasts.appendChild(notice(tone, text));
    setTimeout(() => shown.remove(), tone === "good" ? TOAST_MS : 4 * TOAST_MS);
}

/** @param {unknown} error */
export function reasonOf(error) {
    return error instanceof Error ? error.message : String(error);
}

/**
 * Opens a modal dialog, which is removed when it closes.
 * @param {string} title
 * @param {Child[]} children
 */
export function modal(title, ...children) {
    const dialog = h("dialog", { "aria-label": title }, children);
    dialog.onclose = () => dialog.remove();
    document.body.appendChild(dialog).showModal();
    return dialog;
}

/**
 * A form that shows what `submit` throws, and cannot be sent twice at once.
 * @param {Child} fields
 * @param {Child} buttons
 * @param {(values: Values, data: FormData) => Promise<void>} submit
 */
export function form(fields, buttons, submit) {
    const outcome = h("div.outcome", { role: "alert" });
    const element = h("form", {}, h("div.fields", {}, fields), outcome, h("footer", {}, buttons));
    element.onsubmit = async event => {
        event.preventDefault();
        if (element.ariaBusy)
            return;
        element.ariaBusy = "true";
        patch(outcome);
        try {
            const data = new FormData(element);
            await submit(/** @type {Values} */ (Object.fromEntries(data)), data);
        } catch (error) {
            patch(outcome, notice("bad", reasonOf(error)));
            refresh();
        }
        element.ariaBusy = null;
    };
    return element;
}

/**
 * Asks, acts, and says what `submit` returns. On an error the dialog stays, with all that was typed.
 * @param {string} title
 * @param {string} verb
 * @param {Child} fields
 * @param {(values: Values, data: FormData) => Promise<string>} submit
 * @param {"primary" | "danger"} style A dangerous dialog starts with the focus on Cancel.
 */
export function ask(title, verb, fields, submit, style = "primary") {
    const cancel = h("button", { type: "button", autofocus: style === "danger", onclick: () => dialog.close() },
        "Cancel");
    const dialog = modal(title, h("h2", {}, title),
        form(fields, [cancel, h(`button.${style}.solid`, {}, verb)], async (values, data) => {
            toast(await submit(values, data));
            takeWarnings().forEach(text => toast(text, "warn"));
            dialog.close();
            refresh();
        }));
}

/**
 * @param {string} target
 * @param {string} [afterwards] The page to go to, if this one shows what is deleted.
 * @param {Record<string, string>} [headers]
 */
export async function remove(target, afterwards, headers) {
    suspend();
    await send("DELETE", target, undefined, headers);
    if (afterwards)
        go(afterwards);
}

/**
 * A button that deletes what a path names, once that is confirmed.
 * @param {string} what Such as: queue "jobs".
 * @param {string} consequence
 * @param {string} target
 * @param {string} [afterwards]
 */
export function deleteButton(what, consequence, target, afterwards) {
    return button("Delete", () => ask(`Delete ${what}?`, "Delete", h("p", {}, consequence), async () => {
        await remove(target, afterwards);
        return `Deleted ${what}.`;
    }, "danger"), afterwards ? "danger" : "danger.small");
}

/** @param {string} label @param {Child} control @param {string} [hint] */
export function field(label, control, hint) {
    return h("label.field", {}, h("span", {}, label), control, hint && h("small", {}, hint));
}

/** @param {string} name @param {Attributes} attributes */
export function input(name, attributes = {}) {
    return h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/** @param {string} label @param {string} name @param {boolean} checked */
export function checkbox(label, name, checked = false, value = "on") {
    return h("label.check", {}, h("input", { type: "checkbox", name, checked, value }), label);
}

/**
 * Fields side by side.
 * @param {Child[]} fields
 */
export function inline(...fields) {
    return h("div.inline", {}, fields);
}

export function vhostField(value = state.vhost || "/") {
    return field("Virtual host", menu({ name: "vhost", value, required: true }, state.vhosts));
}

/** @param {Element} fieldset @param {string} key @param {unknown} value */
function addEntry(fieldset, key, value) {
    const name = fieldset.getAttribute("name");
    const type = typeof value === "string" ? "text" : typeof value === "number" ? "number" : "JSON";
    const controls = [
        input(`${name}.key`, { value: key, placeholder: "Key", "aria-label": "Key", required: true }),
        input(`${name}.value`, { value: plain(value), placeholder: "Value", "aria-label": "Value" }),
    ];
    /** @type {Element} */
    const entry = h("div.entry", {}, controls,
        menu({ name: `${name}.type`, value: type, "aria-label": "Type" }, ["text", "number", "JSON"]),
        h("button", { type: "button", "aria-label": "Remove", onclick: () => entry.remove() }, "×"));
    fieldset.insertBefore(entry, fieldset.lastChild);
    controls[key ? 1 : 0].select();
}

/** @param {Element} fieldset @param {Table} suggestions */
function offers(fieldset, suggestions) {
    return row(Object.entries({ "": "", ...suggestions }).map(([key, value]) =>
        button(`+ ${key || "Add"}`, () => addEntry(fieldset, key, value), "chip")));
}

/**
 * Rows of a key, a value and its type, for arguments, headers and definitions. readTable() collects them.
 * @param {string} label
 * @param {string} name
 * @param {Table} suggestions Keys to offer, each with a typical value.
 * @param {Table} initial
 */
export function tableField(label, name, suggestions = {}, initial = {}) {
    const fieldset = h("fieldset", { name }, h("legend", {}, label));
    fieldset.append(offers(fieldset, suggestions));
    Object.entries(initial).forEach(([key, value]) => addEntry(fieldset, key, value));
    return fieldset;
}

/**
 * The fields `type` and `arguments`, whose hint and suggestions follow the type.
 * @param {Record<string, Kind>} kinds
 */
export function typeFields(kinds) {
    const type = menu({ name: "type" }, Object.keys(kinds)), hint = h("small", {});
    const fieldset = tableField("Arguments", "arguments");
    const follow = type.onchange = () => {
        patch(hint, kinds[type.value].hint);
        fieldset.lastChild?.replaceWith(offers(fieldset, kinds[type.value].suggestions));
    };
    follow();
    return [field("Type", [type, hint]), fieldset];
}

/** @param {string} key @param {string} text @param {string} type */
function typedValue(key, text, type) {
    if (type === "text")
        return text;
    if (type === "number" && !/^\s*-?\d/.test(text))
        throw new Error(`The value of ${key} is not a number.`);
    try {
        return parseJson(text);
    } catch (error) {
        throw new Error(`The value of ${key} is not ${type === "number" ? "a number" : "valid JSON"}.`);
    }
}

/** @param {FormData} data @param {string} name @returns {Table} */
export function readTable(data, name) {
    const [keys, texts, types] = ["key", "value", "type"].map(part => data.getAll(`${name}.${part}`).map(String));
    const repeated = keys.find((key, index) => keys.indexOf(key) !== index);
    if (repeated)
        throw new Error(`The key ${repeated} is given twice.`);
    return Object.fromEntries(keys.map((key, index) => [key, typedValue(key, texts[index], types[index])]));
}

/**
 * PUT replaces, which a form for something new must not.
 * @param {string} target A list.
 * @param {string} name
 */
export async function refuseNamesake(target, name) {
    /** @type {{name: string}[]} */
    const existing = await get(target, { columns: "name" });
    if (existing.some(item => item.name === name))
        throw new Error(`"${name}" exists already.`);
}
