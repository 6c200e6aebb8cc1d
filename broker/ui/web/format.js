// Figures and values as text. What a node did not report is a dash, never a zero.

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat("sv", { timeStyle: "medium" });
const MOMENT = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });

/** @param {(value: number) => string} format @returns {(value?: number | null) => string} */
function orDash(format) {
    return value => typeof value === "number" ? format(value) : UNKNOWN;
}

export const count = orDash(WHOLE.format);
export const compact = orDash(COMPACT.format);
export const rate = orDash(value => `${(value < 100 ? TENTHS : WHOLE).format(value)}/s`);
/** From milliseconds since 1970, in the browser's time zone. */
export const clock = orDash(CLOCK.format);
export const moment = orDash(MOMENT.format);

export const bytes = orDash(value => {
    const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
    return `${(power ? TENTHS : WHOLE).format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

/** From seconds, in its two largest units. */
export const duration = orDash(seconds => {
    const parts = [seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60].map(Math.floor);
    const first = seconds < 1 ? 3 : parts.findIndex(Boolean);
    return parts.map((part, index) => part + "dhms"[index]).slice(first, first + 2).join(" ");
});

/** @param {number} amount @param {string} noun */
export function plural(amount, noun) {
    return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * A string as it is, anything else as JSON.
 * @param {unknown} value
 */
export function plain(value) {
    return typeof value === "string" ? value : JSON.stringify(value);
}

/**
 * JSON.parse, but an integer too large for a number keeps its digits for JSON.stringify.
 * @param {string} text
 */
export function parseJson(text) {
    return JSON.parse(text, (_, value, /** @type {{source: string} | undefined} */ context = undefined) =>
        context && typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
            ? JSON.rawJSON(context.source) : value);
}

/**
 * Headers and atob() give bytes as characters.
 * @param {string} characters
 */
export function bytesOf(characters) {
    return Uint8Array.from(characters, character => character.charCodeAt(0));
}
