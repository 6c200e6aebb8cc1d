#include "cluster/peer.h"
#include "cluster/tables.h"

struct mnesia *cluster_db(const struct cluster *cluster)
{
    return cluster->db;
}

uint64_t cluster_self(const struct cluster *cluster)
{
    return cluster->identity.node;
}

uint64_t cluster_id(const struct cluster *cluster)
{
    return cluster->identity.cluster;
}

uint64_t cluster_incarnation(const struct cluster *cluster)
{
    return cluster->identity.incarnation;
}

uint16_t cluster_port(const struct cluster *cluster)
{
    return cluster->address.port;
}

bool cluster_ready(const struct cluster *cluster)
{
    return cluster->ready;
}

bool cluster_in_good_standing(const struct cluster *cluster)
{
    enum standing standing = cluster->identity.standing;
    return !cluster->rebirth && (standing == STANDING_FOUNDING || standing == STANDING_MEMBER);
}

const struct census_entry *cluster_own_entry(const struct cluster *cluster)
{
    return census_get(&cluster->census, cluster->identity.node);
}

void cluster_list_contacts(const struct cluster *cluster, struct contacts *out)
{
    out->count = cluster->census.count;
    for (size_t i = 0; i < out->count; i++) {
        const struct census_entry *entry = &cluster->census.entries[i];
        out->items[i] = (struct contact){entry->member.id, entry->profile.address};
    }
}

bool cluster_has_fellows(const struct cluster *cluster)
{
    return cluster->identity.peers.count > 1 || cluster->census.count > 1;
}

uint64_t cluster_session(const struct cluster *cluster)
{
    const struct census_entry *own = cluster_own_entry(cluster);
    bool current = own && own->member.incarnation == cluster->identity.incarnation;
    return current && cluster_in_good_standing(cluster) ? own->member.session : 0;
}

bool cluster_leading(const struct cluster *cluster)
{
    return cluster_in_good_standing(cluster) && replica_status(cluster->db)->leader == cluster->identity.node;
}

uint32_t cluster_feature_level(const struct cluster *cluster)
{
    return census_feature_level(&cluster->census);
}

size_t cluster_size(const struct cluster *cluster)
{
    return cluster->census.count;
}

const struct member *cluster_member_at(const struct cluster *cluster, size_t index)
{
    return index < cluster->census.count ? &cluster->census.entries[index].member : NULL;
}

const struct member *cluster_member(const struct cluster *cluster, uint64_t id)
{
    const struct census_entry *entry = census_get(&cluster->census, id);
    return entry ? &entry->member : NULL;
}

const struct member *cluster_find(const struct cluster *cluster, const char *name)
{
    const struct census_entry *entry = census_named(&cluster->census, name);
    if (entry)
        return &entry->member;
    /* A mistyped name must not stand for whichever member runs on that host. */
    struct cluster_address address;
    struct error ignored;
    if (strchr(name, '@') || !cluster_address_parse(name, &address, &ignored))
        return NULL;
    for (size_t i = 0; i < cluster->census.count; i++)
        if (address_equal(&cluster->census.entries[i].profile.address, &address))
            return &cluster->census.entries[i].member;
    return NULL;
}

/* No record has this key, so nothing can be created under it. */
static struct mnesia_ref missing_ref(void)
{
    return (struct mnesia_ref){TABLE_SESSIONS, SLICE("none")};
}

struct mnesia_ref cluster_session_ref(const struct cluster *cluster)
{
    return cluster_session(cluster) ? census_session_ref(cluster_own_entry(cluster)) : missing_ref();
}

struct mnesia_ref cluster_uptime_ref(const struct cluster *cluster)
{
    return cluster_session(cluster) ? census_uptime_ref() : missing_ref();
}

void cluster_serve(struct cluster *cluster, enum link_service service,
                   bool (*on_frame)(void *owner, uint64_t node, struct slice frame), void *owner)
{
    cluster->link_servers[service] = (struct link_server){on_frame, owner};
}

struct link *cluster_link(const struct cluster *cluster, uint64_t node)
{
    const struct peer *peer = peer_find(cluster, node);
    return peer && peer->announced ? peer->bulk : NULL;
}

void cluster_get_status(const struct cluster *cluster, struct cluster_status *out)
{
    struct outlook outlook;
    peers_look(cluster, &outlook);
    int spare = verdict_spare_voters(&outlook.view);
    out->leader = cluster_in_good_standing(cluster) ? replica_status(cluster->db)->leader : 0;
    out->majority = out->leader && (out->leader != cluster_self(cluster) || spare >= 0);
    out->spare_failures = out->majority && spare > 0 ? (size_t)spare : 0;
    out->feature_level = census_feature_level(&cluster->census);
    out->problem = cluster->problem.text[0] ? cluster->problem.text : NULL;
    out->count = outlook.view.count;
    for (size_t i = 0; i < out->count; i++) {
        const struct view_node *node = &outlook.view.nodes[i];
        bool linked = node->report != NULL;
        out->nodes[i] = (struct cluster_node_status){.member = node->member,
                                                     .running = node->member->session && (linked || out->majority),
                                                     .linked = linked,
                                                     .voter = node->voter};
    }
}

void cluster_watch(struct cluster *cluster, struct cluster_watcher *watcher)
{
    list_push(&cluster->watchers, &watcher->link);
}

void cluster_unwatch(struct cluster_watcher *watcher)
{
    list_remove(&watcher->link);
}

enum news { NEWS_READY, NEWS_BLANK, NEWS_MEMBERS, NEWS_SESSION_LOST, NEWS_LINK, NEWS_DRAIN };

static void tell_one(struct cluster_watcher *watcher, enum news news, uint64_t node, bool state)
{
    if (news == NEWS_READY && watcher->on_ready)
        watcher->on_ready(watcher, state);
    else if (news == NEWS_BLANK && watcher->on_blank)
        watcher->on_blank(watcher);
    else if (news == NEWS_MEMBERS && watcher->on_members)
        watcher->on_members(watcher);
    else if (news == NEWS_SESSION_LOST && watcher->on_session_lost)
        watcher->on_session_lost(watcher);
    else if (news == NEWS_LINK && watcher->on_link)
        watcher->on_link(watcher, node, state);
    else if (news == NEWS_DRAIN && watcher->on_drain)
        watcher->on_drain(watcher, node);
}

/* Watchers may come and go meanwhile. */
static void tell(struct cluster *cluster, enum news news, uint64_t node, bool state)
{
    struct list untold;
    list_init(&untold);
    list_splice(&untold, &cluster->watchers);
    for (struct list *link; (link = list_pop(&untold));) {
        list_push(&cluster->watchers, link);
        tell_one(CONTAINER_OF(link, struct cluster_watcher, link), news, node, state);
    }
}

void cluster_tell_members(struct cluster *cluster)
{
    if (!cluster->members_changed)
        return;
    cluster->members_changed = false;
    uint64_t before = cluster->session;
    cluster->session = cluster_session(cluster);
    if (before && before != cluster->session && cluster_in_good_standing(cluster) && !cluster->stopping &&
        cluster_own_entry(cluster)) {
        log_warning(cluster->log, "the other nodes declared this one down; closing what its clients held");
        tell(cluster, NEWS_SESSION_LOST, 0, false);
    }
    tell(cluster, NEWS_MEMBERS, 0, false);
}

void cluster_tell_ready(struct cluster *cluster, bool ready)
{
    if (cluster->ready == ready)
        return;
    cluster->ready = ready;
    tell(cluster, NEWS_READY, 0, ready);
}

void cluster_tell_blank(struct cluster *cluster)
{
    tell(cluster, NEWS_BLANK, 0, false);
}

void cluster_tell_link(struct cluster *cluster, uint64_t node, bool up)
{
    tell(cluster, NEWS_LINK, node, up);
}

void cluster_tell_drain(struct cluster *cluster, uint64_t node)
{
    tell(cluster, NEWS_DRAIN, node, false);
}
