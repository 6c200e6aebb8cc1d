// A stream's consumer groups.
import { get, path, send } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { ask, deleteButton, field, input } from "./forms.js";
import { actionsColumn, button, card, figure, menu, table } from "./widgets.js";

/** @param {Group} group */
function pathOf({ vhost, stream, name }) {
    return path`consumer-groups/${vhost}/${stream}/${name}`;
}

/** @param {Group} group */
function rewind(group) {
    const kind = menu({ name: "kind" }, [
        ["first", "The first message"], ["offset", "An offset"], ["time", "A time"], ["next", "The end: skip all"]]);
    const controls = {
        offset: field(`Offset, from ${group.first_offset} to ${group.next_offset}`,
            input("offset", { pattern: "\\d+", inputmode: "numeric", required: true })),
        time: field("Time, in your time zone", input("time", { type: "datetime-local", step: 1, required: true })),
    };
    const detail = h("div", {});
    kind.onchange = () =>
        detail.replaceChildren(kind.value === "offset" || kind.value === "time" ? controls[kind.value] : "");
    ask(`Rewind group "${group.name}"`, "Rewind", [
        h("p", {}, `It is at offset ${group.offset}. Going back delivers messages again; going forward skips them.`),
        field("To", kind),
        detail,
    ], async ({ offset, time }) => {
        const to = offset ?? (time ? new Date(time).toISOString().replace(".000", "") : kind.value);
        const moved = await send("POST", `${pathOf(group)}/rewind`, { to });
        return `Group "${group.name}" is at offset ${moved.offset}.`;
    }, "danger");
}

/** @param {Queue} stream */
export async function groupsCard({ vhost, name }) {
    /** @type {Group[]} */
    const groups = await get(path`consumer-groups/${vhost}/${name}`);
    return card("Consumer groups", table(groups, group => [group.name], [
        { title: "Name", cell: group => h("strong", {}, group.name) },
        { title: "Position", cell: group => h("progress", {
            value: 1 - group.lag / Math.max(group.next_offset - group.first_offset, 1),
            "aria-label": "Share of the stream that is acknowledged",
        }) },
        figure("Offset", group => count(group.offset)),
        figure("Lag", group => count(group.lag)),
        figure("Unacked", group => count(group.unacked)),
        figure("Consumers", group => count(group.consumers)),
        actionsColumn(group => [
            button("Rewind", () => rewind(group), "small"),
            deleteButton(`group "${group.name}"`, "Its position is forgotten. The stream keeps its messages.",
                pathOf(group)),
        ]),
    ], "No groups. A consumer starts one with the argument x-consumer-group."));
}
