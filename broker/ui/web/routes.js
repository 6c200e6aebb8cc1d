// Which page a route shows, and who may see it.
import { userPage, usersPage, vhostPage, vhostsPage } from "./access.js";
import { ApiError } from "./api.js";
import { clusterPage } from "./cluster.js";
import { channelsPage, connectionPage, connectionsPage, consumersPage } from "./connections.js";
import { definitionsPage } from "./definitions.js";
import { exchangePage, exchangesPage } from "./exchanges.js";
import { federationPage, shovelsPage } from "./links.js";
import { policiesPage } from "./policies.js";
import { queuePage, queuesPage } from "./queues.js";
import { may, route } from "./state.js";

/** @type {Section[]} In a page's pattern, each * stands for a name. */
const SECTIONS = [
    { title: "Cluster", target: "cluster", key: "h", pages: {
        "": clusterPage,
        cluster: clusterPage,
    } },
    { title: "Queues", target: "queues", key: "q", pages: {
        queues: queuesPage,
        "queues/*/*": queuePage,
    } },
    { title: "Exchanges", target: "exchanges", key: "e", pages: {
        exchanges: exchangesPage,
        "exchanges/*/*": exchangePage,
    } },
    { title: "Connections", target: "connections", key: "c", pages: {
        connections: connectionsPage,
        "connections/*": connectionPage,
        channels: channelsPage,
        consumers: consumersPage,
    } },
    { title: "Links", target: "shovels", key: "l", tag: "monitoring or policymaker", pages: {
        shovels: shovelsPage,
        federation: federationPage,
    } },
    { title: "Policies", target: "policies", key: "p", tag: "policymaker", pages: {
        policies: policiesPage("policies"),
        "operator-policies": policiesPage("operator-policies"),
    } },
    { title: "Users", target: "users", key: "u", tag: "administrator", pages: {
        users: usersPage,
        "users/*": userPage,
    } },
    { title: "Virtual hosts", target: "vhosts", key: "v", tag: "administrator", pages: {
        vhosts: vhostsPage,
        "vhosts/*": vhostPage,
    } },
    { title: "Definitions", target: "definitions", key: "d", tag: "administrator", pages: {
        definitions: definitionsPage,
    } },
];

export function allowedSections() {
    return SECTIONS.filter(({ tag }) => !tag || may(tag));
}

function pattern() {
    return route().target.replace(/\/[^/]*/g, "/*");
}

export function currentSection() {
    return SECTIONS.find(({ pages }) => Object.hasOwn(pages, pattern()));
}

/** Messages hold still while they are read. */
export function pageIsLive() {
    return route().query.tab !== "messages";
}

export async function loadPage() {
    const section = currentSection();
    if (!section)
        throw new ApiError(404, "There is no such page.");
    if (section.tag && !may(section.tag))
        throw new ApiError(403, `This page needs the tag ${section.tag}.`);
    return section.pages[pattern()](...route().target.split("/").slice(1).map(decodeURIComponent));
}
