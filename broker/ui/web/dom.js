// Builds and updates the DOM. A string child always becomes a text node, and nothing here parses markup.

const SVG_TAGS = new Set(["svg", "g", "path", "circle", "line", "text"]);
const HANDLERS = /** @type {const} */ (["onclick", "oninput", "onchange", "onsubmit"]);

/**
 * An attribute that is false or absent is left out. `data-key` tells patch() which element is which among siblings.
 * @template {string} S
 * @param {S} selector A tag and its classes, such as "span.badge.good".
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {ElementOf<S>}
 */
export function h(selector, attributes, ...children) {
    const [tag, ...classes] = selector.split(".");
    const element = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag)
        : document.createElement(tag);
    if (classes.length)
        element.setAttribute("class", classes.join(" "));
    for (const [name, value] of Object.entries(attributes)) {
        if (typeof value === "function")
            Object.assign(element, { [name]: value });
        else if (value !== false && value !== undefined)
            element.setAttribute(name, value === true ? "" : String(value));
    }
    for (const node of nodesOf(children))
        element.append(node);
    return /** @type {ElementOf<S>} */ (element);
}

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
    if (Array.isArray(child))
        return child.flatMap(nodesOf);
    if (child === false || child === null || child === undefined || child === "")
        return [];
    return [child instanceof Node ? child : new Text(String(child))];
}

/** @param {Node} node */
function identityOf(node) {
    return node instanceof Element ? `${node.nodeName}.${node.classList[0]} ${node.getAttribute("data-key")}` : "";
}

/** @param {HTMLElement} old @param {HTMLElement} fresh */
function patchElement(old, fresh) {
    // Once the user has changed a control, its attributes no longer decide what it shows.
    const changes = (/** @type {string} */ name) => old.getAttribute(name) !== fresh.getAttribute(name);
    if (old instanceof HTMLInputElement && changes("value") && old !== document.activeElement)
        old.value = fresh.getAttribute("value") ?? "";
    if (old instanceof HTMLOptionElement && changes("selected"))
        old.selected = fresh.hasAttribute("selected");
    for (const name of old.getAttributeNames()) {
        if (!fresh.hasAttribute(name) && name !== "open")
            old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
        if (changes(name))
            old.setAttribute(name, value);
    }
    for (const name of HANDLERS)
        Object.assign(old, { [name]: fresh[name] });
    patchChildren(old, [...fresh.childNodes]);
}

/** @param {Element} parent @param {Node[]} wanted */
function patchChildren(parent, wanted) {
    /** @type {Map<string, ChildNode[]>} */
    const spare = new Map();
    for (const node of parent.childNodes) {
        const alike = spare.get(identityOf(node)) ?? [];
        alike.push(node);
        spare.set(identityOf(node), alike);
    }
    const kept = wanted.map(fresh => {
        const old = spare.get(identityOf(fresh))?.shift();
        if (old instanceof Element)
            patchElement(/** @type {HTMLElement} */ (old), /** @type {HTMLElement} */ (fresh));
        else if (old && old.nodeValue !== fresh.nodeValue)
            old.nodeValue = fresh.nodeValue;
        return old ?? fresh;
    });
    for (const node of [...spare.values()].flat())
        node.remove();
    kept.forEach((node, index) => {
        if (parent.childNodes[index] !== node)
            parent.insertBefore(node, parent.childNodes[index] ?? null);
    });
}

/**
 * Gives `parent` these children by changing only what differs, which keeps focus, selection, scrolling, opened
 * details and typed text. So a handler must find its element through its event: the one that h() made may be dropped.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
    const focused = document.activeElement;
    patchChildren(parent, nodesOf(children));
    // Moving a row takes the focus from it.
    if (focused instanceof HTMLElement && focused !== document.activeElement)
        focused.focus({ preventScroll: true });
}

/**
 * The current value of the control that an event came from.
 * @param {Event} event
 */
export function valueOf(event) {
    return /** @type {HTMLInputElement} */ (event.target).value;
}

/**
 * Moves the focus among elements, from none of them to the first.
 * @param {Iterable<Element>} all
 * @param {number} step
 */
export function stepFocus(all, step) {
    const elements = /** @type {HTMLElement[]} */ ([...all]);
    elements[Math.max(0, elements.findIndex(element => element === document.activeElement) + step)]?.focus();
}

/**
 * Has the browser save a file.
 * @param {string} name
 * @param {BlobPart} content
 */
export function save(name, content) {
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    h("a", { href, download: name }).click();
    URL.revokeObjectURL(href);
}

export const ICONS = {
    cluster: "M12 3a2.5 2.5 0 100 5 2.5 2.5 0 000-5zM5 16a2.5 2.5 0 100 5 2.5 2.5 0 000-5zM19 16a2.5 2.5 0 100 5 " +
        "2.5 2.5 0 000-5zM10.8 7.8l-4.6 8.4M13.2 7.8l4.6 8.4M7.5 18.5h9",
    queues: "M3 7h18v10H3zM9 7v10M13 7v10M17 7v10",
    exchanges: "M3 12h6c4 0 3-6 7-6h5M9 12c4 0 3 6 7 6h5M18 3l3 3-3 3M18 15l3 3-3 3",
    connections: "M9 3v5M15 3v5M6 8h12v3a6 6 0 01-12 0zM12 17v4",
    shovels: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
    policies: "M4 7h9M17 7h3M4 17h3M11 17h9M15 5a2 2 0 100 4 2 2 0 000-4zM9 15a2 2 0 100 4 2 2 0 000-4z",
    users: "M12 4a4 4 0 100 8 4 4 0 000-8zM4.5 20a7.5 5 0 0115 0",
    vhosts: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
    definitions: "M6 3h8l5 5v13H6zM14 3v5h5M9.5 13h6M9.5 17h6",
    search: "M11 4a7 7 0 100 14 7 7 0 000-14zM16 16l5 5",
    theme: "M12 4a8 8 0 100 16 8 8 0 000-16zM12 4v16M12 9l4-4M12 14l6.5-6.5M12 19l8-8",
    good: "M12 3a9 9 0 100 18 9 9 0 000-18zM8 12.5l3 3 5-6",
    warn: "M12 4l9.5 16h-19zM12 10v4.5M12 17.2v.3",
    bad: "M12 3a9 9 0 100 18 9 9 0 000-18zM9 9l6 6M15 9l-6 6",
};

/** @param {keyof ICONS} name */
export function icon(name) {
    return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
}
