#include "broker/node/chronicle.h"

#include <stdlib.h>

static const struct known_member *find(const struct chronicle *chronicle, uint64_t id)
{
    for (size_t i = 0; i < chronicle->count; i++)
        if (chronicle->members[i].id == id)
            return &chronicle->members[i];
    return NULL;
}

static void forget(struct chronicle *chronicle)
{
    chronicle->leader = 0;
    while (chronicle->count)
        free(chronicle->members[--chronicle->count].name);
}

static void remember(struct chronicle *chronicle)
{
    forget(chronicle);
    for (; chronicle->count < cluster_size(chronicle->cluster); chronicle->count++) {
        const struct member *member = cluster_member_at(chronicle->cluster, chronicle->count);
        chronicle->members[chronicle->count] =
            (struct known_member){member->id, member->session, xstrdup(member->name)};
    }
}

static void tell_of_member(const struct chronicle *chronicle, const struct member *member)
{
    const struct known_member *known = find(chronicle, member->id);
    if (!known)
        log_info(chronicle->log, "%s is a member of the cluster, as a %s node", member->name,
                 member->ram ? "RAM" : "disk");
    if (member->session != (known ? known->session : 0))
        log_info(chronicle->log, "%s is %s", member->name, member->session ? "up" : "down");
}

/* A node has nothing to tell while it is on its own, or between clusters. */
static void on_members(struct cluster_watcher *watcher)
{
    struct chronicle *chronicle = CONTAINER_OF(watcher, struct chronicle, watcher);
    const struct cluster *cluster = chronicle->cluster;
    if (!cluster_member(cluster, cluster_self(cluster))) {
        forget(chronicle);
        return;
    }
    struct cluster_status status;
    cluster_get_status(cluster, &status);
    for (size_t i = 0; i < chronicle->count; i++)
        if (!cluster_member(cluster, chronicle->members[i].id))
            log_info(chronicle->log, "%s is no longer a member of the cluster", chronicle->members[i].name);
    for (size_t i = 0; status.count > 1 && i < status.count; i++)
        tell_of_member(chronicle, status.nodes[i].member);
    const struct member *leader = cluster_member(cluster, status.leader);
    if (status.count > 1 && status.leader != chronicle->leader)
        log_info(chronicle->log, "%s%s", leader ? leader->name : "no node",
                 leader ? " leads the cluster" : " leads the cluster: definitions and failovers wait for a majority");
    remember(chronicle);
    chronicle->leader = status.leader;
}

static void on_blank(struct cluster_watcher *watcher)
{
    forget(CONTAINER_OF(watcher, struct chronicle, watcher));
}

void chronicle_init(struct chronicle *chronicle, struct cluster *cluster, const struct log *log)
{
    *chronicle =
        (struct chronicle){.watcher = {.on_members = on_members, .on_blank = on_blank}, .cluster = cluster, .log = log};
    remember(chronicle);
    cluster_watch(cluster, &chronicle->watcher);
}

void chronicle_deinit(struct chronicle *chronicle)
{
    cluster_unwatch(&chronicle->watcher);
    forget(chronicle);
}
