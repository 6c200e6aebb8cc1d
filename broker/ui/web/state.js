// What the pages share: who is logged in, the chosen virtual host, and the route, which is the URL's fragment.
import { path, queryString } from "./api.js";

export const state = {
    /** @type {User | null} */
    user: null,
    /** @type {string[]} Those that the user can see. */
    vhosts: [],
    /** Empty for all of them. */
    vhost: "",
};

/** Each tag, with those that include it. */
const GRANTED_BY = {
    administrator: ["administrator"],
    monitoring: ["administrator", "monitoring"],
    policymaker: ["administrator", "policymaker"],
    "monitoring or policymaker": ["administrator", "monitoring", "policymaker"],
};

/**
 * Only decides what to offer: the node checks every request.
 * @param {keyof GRANTED_BY} tag
 */
export function may(tag) {
    return GRANTED_BY[tag].some(granting => state.user?.tags.includes(granting));
}

/**
 * The path of a list, within the chosen virtual host.
 * @param {string} kind
 */
export function scoped(kind) {
    return state.vhost ? kind + path`/${state.vhost}` : kind;
}

/**
 * A name for a question or a report, with its virtual host if there is more than one.
 * @param {{vhost: string, name: string}} object
 */
export function quoted({ vhost, name }) {
    return state.vhosts.length > 1 ? `"${name}" in "${vhost}"` : `"${name}"`;
}

/** The fragment's path, still escaped, and its parameters. */
export function route() {
    const [target, query] = location.hash.slice(2).split("?");
    return { target, query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * A link to this page with other parameters.
 * @param {Query} changes
 */
export function hereWith(changes) {
    const { target, query } = route();
    return `#/${target}${queryString({ ...query, ...changes })}`;
}

/**
 * Changes parameters without adding to the browser's history.
 * @param {Query} changes
 */
export function adjust(changes) {
    location.replace(hereWith(changes));
}

/** @param {string} target */
export function go(target) {
    location.hash = `#/${target}`;
}

/** Has the page loaded and drawn again now. */
export function refresh() {
    dispatchEvent(new Event("refresh"));
}

/** Stops loading the page until the next refresh, because what it shows is about to go. */
export function suspend() {
    dispatchEvent(new Event("suspend"));
}
