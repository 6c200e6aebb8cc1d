// Policies and operator policies.
import { get, path, send } from "./api.js";
import { h } from "./dom.js";
import { ask, deleteButton, field, inline, input, readTable, refuseNamesake, tableField, vhostField } from "./forms.js";
import { may, quoted, scoped } from "./state.js";
import {
    actionsColumn, button, cutPage, figure, heading, list, menu, muted, pairs, panel, tabs, vhostColumn,
} from "./widgets.js";

const LIMITS = { "max-length": 100000, "max-length-bytes": 1073741824, "message-ttl": 60000, expires: 1800000 };
const KINDS = {
    policies: {
        noun: "policy",
        rule: "Of those whose pattern matches a name, the one with the highest priority applies.",
        suggestions: {
            "ha-mode": "exactly", "ha-params": 3, "ha-sync-mode": "automatic", ...LIMITS, overflow: "reject-publish",
            "dead-letter-exchange": "", "alternate-exchange": "", "max-age": "7D", lookup: true, "lookup-header": "",
            "federation-upstream": "",
        },
    },
    "operator-policies": {
        noun: "operator policy",
        rule: "One applies on top of a queue's policy, and where both give a number the lower wins.",
        suggestions: { ...LIMITS, "delivery-limit": 20 },
    },
};
const TARGETS = ["all", "queues", "classic_queues", "quorum_queues", "streams", "exchanges"];

/** @param {keyof KINDS} kind @param {Policy} [old] */
function edit(kind, old) {
    const { noun, suggestions } = KINDS[kind];
    ask(old ? `Edit ${noun} ${quoted(old)}` : `New ${noun}`, "Save", [
        !old && inline(field("Name", input("name", { required: true })), vhostField()),
        field("Pattern", input("pattern", { value: old?.pattern, required: true, placeholder: "^orders\\." }),
            "A regular expression for names. It takes effect on existing ones at once."),
        inline(
            field("Applies to", menu({ name: "target", value: old?.["apply-to"] ?? "queues" }, TARGETS)),
            field("Priority", input("priority", { type: "number", value: old?.priority ?? 0, required: true }))),
        tableField("Definition", "definition", suggestions, old?.definition),
    ], async ({ name = old?.name ?? "", vhost = old?.vhost ?? "", pattern, target, priority }, data) => {
        if (!old)
            await refuseNamesake(path`${kind}/${vhost}`, name);
        await send("PUT", path`${kind}/${vhost}/${name}`,
            { pattern, "apply-to": target, priority: Number(priority), definition: readTable(data, "definition") });
        return `Saved ${noun} "${name}".`;
    });
}

/** @param {keyof KINDS} kind @returns {Page} */
export function policiesPage(kind) {
    return async () => {
        const { noun, rule } = KINDS[kind], edits = may(kind === "policies" ? "policymaker" : "administrator");
        /** @type {Policy[]} */
        const policies = await get(scoped(kind));
        return [
            heading("Policies", muted(rule), edits && button(`New ${noun}`, () => edit(kind), "primary.solid")),
            tabs([["Policies", "policies"], ["Operator policies", "operator-policies"]], kind),
            panel(list(cutPage(policies, policy => policy.name), policy => [policy.vhost, policy.name], [
                { title: "Name", cell: policy => h("strong", {}, policy.name) },
                vhostColumn(),
                { title: "Pattern", cell: policy => h("code", {}, policy.pattern) },
                { title: "Applies to", cell: policy => policy["apply-to"] },
                { title: "Definition", cell: policy => pairs(policy.definition) },
                figure("Priority", policy => `${policy.priority}`),
                edits && actionsColumn(policy => [
                    button("Edit", () => edit(kind, policy), "small"),
                    deleteButton(`${noun} ${quoted(policy)}`,
                        "What it applies to loses these settings at once. Queues that it mirrors lose their slaves.",
                        path`${kind}/${policy.vhost}/${policy.name}`),
                ]),
            ], "policies")),
        ];
    };
}
