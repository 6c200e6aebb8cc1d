#include "cluster/greeting.h"

#include "cluster/calls.h"
#include "cluster/relay.h"

enum { MAX_STRANGERS = 256, WARNING_INTERVAL_MS = 10000 };

#define WRONG_COOKIE "it has another cookie; give every node the same cookie file"

void greeting_refuse(struct link *link, enum refusal refusal)
{
    buf_u8(link_begin_frame(link, FRAME_REFUSAL), (uint8_t)refusal);
    link_end(link);
    link_finish(link);
}

static void send_hello(struct link *link, const struct peer *peer, enum link_role role, uint64_t via)
{
    const struct cluster *cluster = peer->cluster;
    struct hello hello = {.protocol = WIRE_PROTOCOL,
                          .role = role,
                          .feature_level = WIRE_FEATURE_LEVEL,
                          .cluster = cluster->identity.cluster,
                          .node = cluster->identity.node,
                          .incarnation = cluster->identity.incarnation,
                          .target = peer->id,
                          .address = cluster->address,
                          .via = via};
    hello_encode(&hello, link_begin_frame(link, FRAME_HELLO));
    link_end(link);
}

/* Whether the sender is a node that this one may link to. */
static enum refusal vet(const struct cluster *cluster, const struct hello *hello)
{
    if (hello->protocol != WIRE_PROTOCOL || hello->shard != 0)
        return REFUSAL_PROTOCOL;
    if (!cluster_in_good_standing(cluster))
        return REFUSAL_NO_CLUSTER;
    if (hello->cluster != cluster->identity.cluster)
        return REFUSAL_OTHER_CLUSTER;
    if (census_gone(&cluster->census, hello->node))
        return REFUSAL_FORGOTTEN;
    uint64_t self = cluster->identity.node;
    if ((hello->target == self) == (hello->via == self) || hello->node == hello->target)
        return REFUSAL_OTHER_NODE;
    const struct member *member = cluster_member(cluster, hello->node);
    if (member && hello->incarnation < member->incarnation)
        return REFUSAL_OUTDATED;
    const struct peer *peer = peer_find(cluster, hello->node);
    if (peer && peer->control && !address_equal(&peer->address, &hello->address))
        return REFUSAL_TWIN;
    return REFUSAL_NONE;
}

static enum link_role role_lacking(const struct peer *peer)
{
    return peer->control ? ROLE_BULK : ROLE_CONTROL;
}

static void on_dial_open(struct link *link)
{
    send_hello(link, link->owner, role_lacking(link->owner), 0);
}

static bool on_dial_frame(struct link *link, uint8_t type, struct slice payload)
{
    struct peer *peer = link->owner;
    if (type == FRAME_REFUSAL && payload.size) {
        peer_dial_failed(peer, payload.data[0] == REFUSAL_CROSSED ? NULL : peer_refused(peer, payload.data[0]));
        return true;
    }
    struct hello hello;
    if (type != FRAME_HELLO || !hello_decode(payload, &hello) || hello.node != peer->id ||
        hello.role != role_lacking(peer))
        return false;
    enum refusal refusal = vet(peer->cluster, &hello);
    if (refusal) {
        greeting_refuse(link, refusal);
        peer_dial_failed(peer,
                         refusal == REFUSAL_OUTDATED ? "its data directory is older than the cluster has seen" : NULL);
    } else {
        peer_attach(peer, link, &hello);
    }
    return true;
}

static void on_dial_end(struct link *link, const char *why)
{
    struct peer *peer = link->owner;
    if (!peer->control && stream_refused(link->stream))
        replica_peer_gone(peer->cluster->db, peer->id);
    peer_dial_failed(peer, link_wrong_cookie(link) ? WRONG_COOKIE : why);
}

static struct link *dial(struct peer *peer, const struct cluster_address *address, const struct link_ops *ops)
{
    struct cluster *cluster = peer->cluster;
    struct stream *stream = stream_connect(cluster->net, address->host, address->port);
    struct link *link = link_new(cluster->loop, stream, &cluster->psk, ops, peer);
    link_set_deadline(link, cluster->silence_ms);
    return link;
}

struct link *greeting_dial(struct peer *peer)
{
    static const struct link_ops ops = {.on_open = on_dial_open, .on_frame = on_dial_frame, .on_end = on_dial_end};
    return dial(peer, &peer->address, &ops);
}

static void on_detour_open(struct link *link)
{
    const struct peer *peer = link->owner;
    send_hello(link, peer, ROLE_DETOUR, peer->via);
}

/* A refusal only ends the attempt. If it is one that matters, a control link brings it too. */
static bool on_detour_frame(struct link *link, uint8_t type, struct slice payload)
{
    struct peer *peer = link->owner;
    struct hello hello;
    if (type != FRAME_HELLO || !hello_decode(payload, &hello) || hello.node != peer->id || hello.via != peer->via ||
        vet(peer->cluster, &hello))
        return false;
    peer_attach(peer, link, &hello);
    return true;
}

static void on_detour_end(struct link *link, UNUSED const char *why)
{
    peer_drop_bulk(link->owner);
}

struct link *greeting_dial_detour(struct peer *peer, const struct peer *third)
{
    static const struct link_ops ops = {
        .on_open = on_detour_open, .on_frame = on_detour_frame, .on_end = on_detour_end};
    return dial(peer, &third->address, &ops);
}

static bool on_client_frame(struct link *link, uint8_t type, struct slice payload)
{
    return type == FRAME_REQUEST && calls_take_request(link->owner, link, payload);
}

static void on_client_end(struct link *link, UNUSED const char *why)
{
    calls_forget_link(link->owner, link);
    link_close(link);
}

static void accept_client(struct cluster *cluster, struct link *link)
{
    static const struct link_ops ops = {.on_frame = on_client_frame, .on_end = on_client_end};
    link->ops = &ops;
    link->max_frame_bytes = CALL_MAX_FRAME_BYTES;
    link_set_deadline(link, 0);
    list_push(&cluster->clients, &link->item);
}

static bool crossed(const struct peer *peer, const struct hello *hello)
{
    bool same_process = peer->control && peer->incarnation == hello->incarnation;
    if (hello->role == ROLE_DETOUR)
        return peer->control != NULL;
    if (hello->role == ROLE_BULK)
        return !same_process || peer->dialled;
    if (peer->control && hello->incarnation < peer->incarnation)
        return true;
    return peer->cluster->identity.node < peer->id &&
           (same_process || (!peer->control && peer->dial && peer->dial->open));
}

static enum refusal accept_node(struct cluster *cluster, struct link *link, const struct hello *hello)
{
    enum refusal refusal = vet(cluster, hello);
    if (refusal)
        return refusal;
    if (hello->via == cluster->identity.node)
        return relay_open(cluster, link, hello) ? REFUSAL_NONE : REFUSAL_NO_ROUTE;
    struct peer *peer = peer_add(cluster, hello->node);
    if (!peer)
        return REFUSAL_FULL;
    if (crossed(peer, hello))
        return REFUSAL_CROSSED;
    send_hello(link, peer, hello->role, hello->via);
    peer_attach(peer, link, hello);
    return REFUSAL_NONE;
}

/* Anyone can cause these, so they must not fill the log. */
static void warn_of_stranger(struct cluster *cluster, const struct link *link, const char *why)
{
    uint64_t now_ms = loop_now_ms(cluster->loop);
    if (cluster->warned_ms && now_ms - cluster->warned_ms < WARNING_INTERVAL_MS)
        return;
    cluster->warned_ms = now_ms;
    log_warning(cluster->log, "refused a connection to the cluster port from %s: %s", stream_peer(link->stream).host,
                why);
}

static void unlist_stranger(struct cluster *cluster, struct link *link)
{
    list_remove(&link->item);
    cluster->stranger_count--;
}

static bool on_stranger_frame(struct link *link, uint8_t type, struct slice payload)
{
    struct cluster *cluster = link->owner;
    struct hello hello;
    if (type != FRAME_HELLO || !hello_decode(payload, &hello))
        return false;
    unlist_stranger(cluster, link);
    if (hello.protocol == WIRE_PROTOCOL && hello.role == ROLE_CLIENT) {
        accept_client(cluster, link);
        return true;
    }
    enum refusal refusal = accept_node(cluster, link, &hello);
    if (refusal == REFUSAL_OTHER_CLUSTER && !cluster->moving)
        warn_of_stranger(cluster, link,
                         "another cluster expects a member at this address; if this node was wiped or reset, run "
                         "forget_cluster_node there before joining again");
    if (refusal)
        greeting_refuse(link, refusal);
    return true;
}

static void on_stranger_end(struct link *link, UNUSED const char *why)
{
    struct cluster *cluster = link->owner;
    if (link_wrong_cookie(link))
        warn_of_stranger(cluster, link, WRONG_COOKIE);
    unlist_stranger(cluster, link);
    link_close(link);
}

static void on_accept(void *owner, struct stream *stream)
{
    static const struct link_ops ops = {.on_frame = on_stranger_frame, .on_end = on_stranger_end};
    struct cluster *cluster = owner;
    /* The oldest makes room, so that idle connections cannot lock members out. */
    if (cluster->stranger_count == MAX_STRANGERS)
        on_stranger_end(CONTAINER_OF(cluster->strangers.next, struct link, item), NULL);
    struct link *link = link_new(cluster->loop, stream, &cluster->psk, &ops, cluster);
    link_set_deadline(link, 2 * cluster->silence_ms);
    list_push(&cluster->strangers, &link->item);
    cluster->stranger_count++;
}

bool greeting_listen(struct cluster *cluster, const char *bind, struct error *error)
{
    cluster->listener = listener_new(cluster->net, bind, cluster->address.port, on_accept, cluster, error);
    if (cluster->listener)
        cluster->address.port = listener_port(cluster->listener);
    return cluster->listener != NULL;
}

void greeting_close(struct cluster *cluster)
{
    if (cluster->listener)
        listener_free(cluster->listener);
    for (struct list *item; (item = list_pop(&cluster->strangers));)
        link_close(CONTAINER_OF(item, struct link, item));
    for (struct list *item; (item = list_pop(&cluster->clients));)
        link_finish(CONTAINER_OF(item, struct link, item));
}
