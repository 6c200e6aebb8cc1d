// Line charts. Where the node keeps no history of a figure, the browser collects one while the page is open.
import { h, valueOf } from "./dom.js";
import { clock, compact, count, rate } from "./format.js";
import { adjust, route } from "./state.js";
import { card, menu, muted } from "./widgets.js";

const RANGES_S = { "Last minute": 60, "Last 10 minutes": 600, "Last hour": 3600 };
const SIZE = 1000, STEPS = 60, SAMPLE_S = 5, FEW_SAMPLES = 3, SERIES_REMEMBERED = 100;

/** @type {Map<string, Sample[]>} Oldest first, in order of their last use. */
const collected = new Map();

function rangeSeconds() {
    return Object.values(RANGES_S).find(seconds => `${seconds}` === route().query.range) ?? 60;
}

export function rangeMenu() {
    return menu({
        value: `${rangeSeconds()}`,
        "aria-label": "Range of the charts",
        onchange: (/** @type {Event} */ event) => adjust({ range: valueOf(event) }),
    }, Object.entries(RANGES_S).map(([label, seconds]) => [`${seconds}`, label]));
}

/** The parameters that ask the node for its history over the chosen range. */
export function historyQuery() {
    const age = rangeSeconds(), step = Math.max(SAMPLE_S, age / STEPS);
    return { lengths_age: age, lengths_incr: step, msg_rates_age: Math.min(age + step, 3600), msg_rates_incr: step };
}

/** @param {string} name @param {number | undefined} value */
function collect(name, value) {
    const key = `${route().target} ${name}`, now = Date.now();
    const samples = (collected.get(key) ?? []).filter(({ timestamp }) => now - timestamp < 3600 * 1000);
    if (typeof value === "number")
        samples.push({ timestamp: now, sample: value });
    collected.delete(key);
    collected.set(key, samples);
    if (collected.size > SERIES_REMEMBERED)
        collected.delete(collected.keys().next().value);
    return samples;
}

/**
 * A counter falls when a node leaves the sum.
 * @param {Sample[]} totals Oldest first.
 */
function ratesOf(totals) {
    return totals.slice(1).map(({ timestamp, sample }, index) => ({
        timestamp,
        sample: Math.max(0, sample - totals[index].sample) * 1000 / (timestamp - totals[index].timestamp),
    }));
}

/**
 * The top of the scale: a round number with a round half.
 * @param {number} highest
 */
function ceilingOver(highest) {
    const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
    return unit * ([2, 4, 6, 8].find(times => times * unit >= highest) ?? 10);
}

/**
 * Splits samples where none were taken for a while, so that no line is drawn through what nobody saw.
 * @param {Sample[]} samples
 * @param {number} gapMs
 */
function runsOf(samples, gapMs) {
    const starts = [...samples.keys()].filter(at => !at || samples[at].timestamp - samples[at - 1].timestamp > gapMs);
    return starts.map((start, index) => samples.slice(start, starts[index + 1]));
}

/** @param {string} title @param {Series[]} series @param {(value?: number) => string} format */
function chart(title, series, format) {
    const span = rangeSeconds() * 1000;
    // The node's clock, if the samples are its own.
    const end = series[0].value === undefined ? Date.now() : series[0].samples.at(-1)?.timestamp ?? Date.now();
    const shown = series.map(({ samples }) => samples.filter(({ timestamp }) => timestamp >= end - span));
    const top = ceilingOver(Math.max(...shown.flat().map(({ sample }) => sample)));
    const x = (/** @type {Sample} */ point) => (SIZE * (1 - (end - point.timestamp) / span)).toFixed(1);
    const lines = shown.flatMap((samples, index) => runsOf(samples, span / 4).map(run => {
        const points = run.map(point => `${x(point)} ${(SIZE * (1 - point.sample / top)).toFixed(1)}`);
        return h(`g.series${index}`, {},
            h("path.area", { d: `M${points.join("L")}V${SIZE}H${x(run[0])}z` }),
            h("path.line", { d: `M${points[0]}L${points.join("L")}` }));
    }));
    const legend = (/** @type {(index: number) => number | undefined} */ valueAt) => series.map(({ label }, index) =>
        h(`span.key.series${index}`, {}, muted(label), h("b", {}, format(valueAt(index)))));
    const slices = Math.min(STEPS / 2, rangeSeconds() / SAMPLE_S);
    const tips = Array.from({ length: slices }, (_, slice) => {
        const time = end - span + span * (slice + 1) / slices;
        return h("div", {}, h("div.tip", {}, muted(clock(time)),
            legend(index => shown[index].filter(({ timestamp }) => timestamp <= time).at(-1)?.sample)));
    });
    return card(title, [
        h("div.legend", {}, legend(index => series[index].value)),
        h("div.chart", { "aria-hidden": "true" },
            h("div.scale", {}, [top, top / 2, 0].map(value => h("span", {}, compact(value)))),
            h("div.plot", {},
                h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" },
                    h("path.grid", { d: [0, SIZE / 2, SIZE].map(y => `M0 ${y}H${SIZE}`).join("") }), lines.reverse()),
                shown[0].length < FEW_SAMPLES && h("p.muted", {}, "Collecting figures…"),
                h("div.tips", {}, tips)),
            h("div.times", {}, [span, span / 2, 0].map(age => h("span", {}, clock(end - age))))),
    ]);
}

/** @param {Figures | undefined} figures @param {string} name @returns {Details | undefined} */
function detailsOf(figures, name) {
    return figures && Reflect.get(figures, `${name}_details`);
}

/**
 * A counter's rate. One that has counted nothing is absent.
 * @param {Figures | undefined} figures
 * @param {string} name
 */
export function rateOf(figures, name) {
    return detailsOf(figures, name)?.rate ?? 0;
}

/**
 * @param {Figures | undefined} figures
 * @param {Record<string, string>} labels By counter.
 * @param {(value?: number) => string} format
 */
export function rateChart(figures, labels, title = "Messages per second", format = rate) {
    return chart(title, Object.entries(labels).map(([name, label]) => {
        const value = rateOf(figures, name), kept = detailsOf(figures, name)?.samples;
        return { label, value, samples: kept ? ratesOf([...kept].reverse()) : collect(name, value) };
    }), format);
}

/**
 * The rates and depths of a queue or of the cluster.
 * @param {Figures | undefined} rates
 * @param {Depths} depths
 */
export function trafficCharts(rates, depths) {
    const labels = /** @type {const} */ ([["messages_ready", "Ready"], ["messages_unacknowledged", "Unacked"]]);
    return [
        rateChart(rates, { publish: "Published", deliver_get: "Delivered", ack: "Acked" }),
        chart("Queued messages", labels.map(([name, label]) => {
            const value = depths[name], kept = detailsOf(depths, name)?.samples;
            return { label, value, samples: kept ? [...kept].reverse() : collect(name, value) };
        }), count),
    ];
}
