// Calls the node's HTTP API.
import { bytesOf, parseJson } from "./format.js";

const READ_TIMEOUT_MS = 10000;

/** @type {Set<AbortController>} */
const reads = new Set();

/** @type {Set<string>} */
const warnings = new Set();

export class ApiError extends Error {
    /** @param {number} status Zero if the node did not answer. @param {string} message */
    constructor(status, message) {
        super(message);
        this.status = status;
    }
}

/**
 * A template tag that escapes each value as one segment of a path.
 * @param {TemplateStringsArray} parts
 * @param {string[]} names
 */
export function path(parts, ...names) {
    return String.raw(parts, ...names.map(encodeURIComponent));
}

/** @param {Query} query */
export function queryString(query) {
    const pairs = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
    return pairs.map(([key, value], index) => `${index ? "&" : "?"}${key}=${encodeURIComponent(`${value}`)}`).join("");
}

/**
 * Sends a body as it is, and returns the reply's text. A refusal throws an ApiError.
 * @param {string} method
 * @param {string} target
 * @param {string | Blob} [body]
 * @param {Record<string, string>} headers
 */
export async function exchangeText(method, target, body, headers = {}) {
    // The browser would resolve such a segment, and the request would reach some other object.
    if (/\/\.\.?(\/|\?|$)/.test(target))
        throw new ApiError(400, "A browser cannot address the names \".\" and \"..\". Use warrenctl for this one.");
    const patience = new AbortController();
    if (method === "GET") {
        reads.add(patience);
        setTimeout(() => patience.abort(), READ_TIMEOUT_MS);
    }
    let reply, text;
    try {
        reply = await fetch(`api/${target}`, {
            method,
            body,
            headers: { "Content-Type": "application/json", "X-Requested-With": "warren-ui", ...headers },
            signal: patience.signal,
        });
        text = await reply.text();
    } catch (error) {
        throw new ApiError(0, method === "GET" ? "The node does not answer."
            : "The node did not answer, so this may or may not have been done.");
    } finally {
        reads.delete(patience);
    }
    const warning = reply.headers.get("X-Warren-Warning");
    if (warning)
        warnings.add(new TextDecoder().decode(bytesOf(warning)));
    if (reply.ok)
        return text;
    const explained = text && reply.headers.get("Content-Type")?.includes("json");
    throw new ApiError(reply.status, explained ? parseJson(text).reason : `${reply.status} ${reply.statusText}`);
}

/** What the node has warned of since the last call, such as that its answer lacks another node's share. */
export function takeWarnings() {
    const taken = [...warnings];
    warnings.clear();
    return taken;
}

/** Makes every GET that is under way fail. */
export function abandonReads() {
    reads.forEach(read => read.abort());
}

/** @param {string} method @param {string} target @param {object} [body] @param {Record<string, string>} [headers] */
export async function send(method, target, body, headers) {
    return parseJson(await exchangeText(method, target, body && JSON.stringify(body), headers) || "null");
}

/** @param {string} target @param {Query} query */
export function get(target, query = {}) {
    return send("GET", target + queryString(query));
}
