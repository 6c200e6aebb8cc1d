#include "cluster/peer.h"

#include "cluster/calls.h"
#include "cluster/greeting.h"
#include "cluster/relay.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    /* A bulk link that waits for transactions reads nothing, so it gets this many times longer. */
    WAITING_FACTOR = 5,
    FIRST_BACKOFF_MS = 1,
    RELINKED_BACKOFF_MS = 8,
};

struct peer *peer_find(const struct cluster *cluster, uint64_t node)
{
    for (size_t i = 0; i < cluster->peer_count; i++)
        if (cluster->peers[i]->id == node)
            return cluster->peers[i];
    return NULL;
}

struct peer *peer_add(struct cluster *cluster, uint64_t node)
{
    struct peer *peer = peer_find(cluster, node);
    if (peer || cluster->peer_count == MAX_PEERS)
        return peer;
    peer = cluster->peers[cluster->peer_count++] = xcalloc(1, sizeof *peer);
    peer->cluster = cluster;
    peer->id = node;
    return peer;
}

static void close_link(struct link **link)
{
    link_close(*link);
    *link = NULL;
}

static void peer_free(struct peer *peer)
{
    link_close(peer->control);
    link_close(peer->bulk);
    link_close(peer->dial);
    link_close(peer->detour);
    timer_stop(&peer->redial);
    free(peer);
}

static void tell_log(const struct peer *peer, enum log_level level, const char *event, const char *detail)
{
    const struct member *member = cluster_member(peer->cluster, peer->id);
    log_write(peer->cluster->log, level, "%s %s at %s%s%s", event, member ? member->name : "the node",
              address_format(&peer->address).text, detail ? ": " : "", detail ? detail : "");
}

static void set_hearing(struct peer *peer, enum hearing hearing)
{
    if (peer->hearing == hearing)
        return;
    peer->hearing = hearing;
    peer->hearing_tick = peer->cluster->ticks;
    peer->silent_ticks = 0;
    peer->cluster->report_changed = true;
    cluster_review(peer->cluster);
}

/* What a node finds on waking from a pause says nothing about its peers: they closed the links because of it. */
static bool just_woke(const struct cluster *cluster)
{
    return loop_now_ms(cluster->loop) - cluster->ticked_ms > cluster->silence_ms / 2;
}

static void on_redial(struct timer *timer)
{
    struct peer *peer = CONTAINER_OF(timer, struct peer, redial);
    if (peer->dial || !cluster_in_good_standing(peer->cluster))
        return;
    if (peer->control ? peer->dialled && !peer->bulk : peer->wanted)
        peer->dial = greeting_dial(peer);
}

static void dial_soon(struct peer *peer)
{
    struct cluster *cluster = peer->cluster;
    timer_start(cluster->loop, &peer->redial, peer->backoff_ms, on_redial);
    peer->backoff_ms = min_u64(max_u64(2 * peer->backoff_ms, FIRST_BACKOFF_MS), cluster->silence_ms / SILENCE_TICKS);
}

void peer_drop_bulk(struct peer *peer)
{
    if (peer->bulk)
        calls_forget_link(peer->cluster, peer->bulk);
    close_link(&peer->bulk);
    close_link(&peer->detour);
    peer->via = 0;
    if (!peer->announced)
        return;
    peer->announced = false;
    cluster_tell_link(peer->cluster, peer->id, false);
    calls_fail_node(peer->cluster, peer->id);
}

static void drop_links(struct peer *peer, enum hearing hearing)
{
    if (peer->control)
        replica_link(peer->cluster->db, peer->id, false);
    close_link(&peer->control);
    close_link(&peer->dial);
    set_hearing(peer, hearing);
    peer_drop_bulk(peer);
}

static void lose(struct peer *peer, const char *why)
{
    const struct member *member = cluster_member(peer->cluster, peer->id);
    bool expected = !member || !member->session || peer->cluster->stopping;
    tell_log(peer, expected ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, "lost the link to", why);
    drop_links(peer, just_woke(peer->cluster) ? HEARING_UNKNOWN : HEARING_SUSPECT);
    dial_soon(peer);
}

void peer_dial_failed(struct peer *peer, const char *why)
{
    close_link(&peer->dial);
    dial_soon(peer);
    if (!why || peer->control || just_woke(peer->cluster))
        return;
    set_hearing(peer, HEARING_SUSPECT);

    /* A node that was only just admitted has yet to take up its new identity. */
    const struct member *member = cluster_member(peer->cluster, peer->id);
    uint64_t complaint = XXH3_64bits(why, strlen(why));
    if (complaint == peer->complaint || (member && !member->incarnation))
        return;
    peer->complaint = complaint;
    tell_log(peer, LOG_LEVEL_WARNING, "cannot link to", why);
}

const char *peer_refused(struct peer *peer, uint8_t refusal)
{
    if (refusal == REFUSAL_FORGOTTEN || refusal == REFUSAL_OUTDATED)
        cluster_cast_out(peer->cluster, refusal == REFUSAL_FORGOTTEN ? STANDING_FORGOTTEN : STANDING_OUTDATED);
    else if (refusal == REFUSAL_TWIN)
        cluster_set_problem(peer->cluster, refusal_text(refusal));
    return refusal_text(refusal);
}

static void own_report(const struct cluster *cluster, struct report *out)
{
    out->uptime = cluster->uptime_witnessed;
    out->sightings[0] = (struct sighting){cluster->identity.node, cluster->identity.incarnation, HEARING_HEARD};
    out->count = 1;
    for (size_t i = 0; i < cluster->peer_count; i++) {
        const struct peer *peer = cluster->peers[i];
        out->sightings[out->count++] = (struct sighting){peer->id, peer->incarnation, peer->hearing};
    }
}

static void send_reports(struct cluster *cluster)
{
    struct report report;
    own_report(cluster, &report);
    for (size_t i = 0; i < cluster->peer_count; i++) {
        struct link *link = cluster->peers[i]->control;
        if (link) {
            report_encode(&report, link_begin_frame(link, FRAME_REPORT));
            link_end(link);
        }
    }
    cluster->report_changed = false;
}

static bool on_control_frame(struct link *link, uint8_t type, struct slice payload)
{
    struct peer *peer = link->owner;
    switch (type) {
    case FRAME_TABLES:
        return replica_receive(peer->cluster->db, peer->id, payload);
    case FRAME_REPORT:
        if (!report_decode(payload, &peer->report))
            return false;
        set_hearing(peer, HEARING_HEARD);
        cluster_review(peer->cluster);
        return true;
    case FRAME_REFUSAL:
        if (payload.size)
            lose(peer, peer_refused(peer, payload.data[0]));
        return false;
    default:
        return false;
    }
}

static void on_control_end(struct link *link, const char *why)
{
    lose(link->owner, why);
}

static bool on_bulk_frame(struct link *link, uint8_t type, struct slice payload)
{
    struct peer *peer = link->owner;
    struct cluster *cluster = peer->cluster;
    if (UNLIKELY(cluster->members_changed))
        cluster_tell_members(cluster);
    if (LIKELY(type < LINK_SERVICES)) {
        const struct link_server *server = &cluster->link_servers[type];
        return server->on_frame && server->on_frame(server->owner, peer->id, payload);
    }
    if (type == FRAME_REQUEST)
        return calls_take_request(cluster, link, payload);
    if (type == FRAME_REPLY)
        return calls_take_reply(cluster, peer->id, payload);
    return type == FRAME_PING;
}

static void on_bulk_drain(struct link *link)
{
    struct peer *peer = link->owner;
    if (peer->announced)
        cluster_tell_drain(peer->cluster, peer->id);
}

static void on_bulk_end(struct link *link, const char *why)
{
    struct peer *peer = link->owner;
    tell_log(peer, LOG_LEVEL_INFO, "lost the bulk link to", why);
    peer_drop_bulk(peer);
    dial_soon(peer);
}

static void attach_control(struct peer *peer, struct link *link, const struct hello *hello, bool dialled)
{
    static const struct link_ops ops = {.on_frame = on_control_frame, .on_end = on_control_end};
    struct cluster *cluster = peer->cluster;
    drop_links(peer, HEARING_UNKNOWN);
    link->ops = &ops;
    link->max_frame_bytes = REPLICA_MAX_MESSAGE_BYTES;
    peer->control = link;
    peer->dialled = dialled;
    peer->incarnation = hello->incarnation;
    peer->address = hello->address;
    peer->complaint = 0;
    peer->silent_ticks = 0;
    peer->backoff_ms = min_u64(peer->backoff_ms, RELINKED_BACKOFF_MS);
    tell_log(peer, LOG_LEVEL_INFO, "linked to", NULL);
    cluster->report_changed = true;
    replica_link(cluster->db, peer->id, true);
    if (dialled)
        peer->dial = greeting_dial(peer);
}

static void attach_bulk(struct peer *peer, struct link *link, uint64_t via)
{
    static const struct link_ops ops = {.on_frame = on_bulk_frame, .on_drain = on_bulk_drain, .on_end = on_bulk_end};
    peer_drop_bulk(peer);
    link->ops = &ops;
    link->max_frame_bytes = LINK_MAX_FRAME_BYTES;
    link_stamp(link, peer->cluster->db);
    peer->bulk = link;
    peer->via = via;
    peer->bulk_silence = 0;
}

void peer_attach(struct peer *peer, struct link *link, const struct hello *hello)
{
    bool dialled = link == peer->dial;
    if (dialled)
        peer->dial = NULL;
    if (link == peer->detour)
        peer->detour = NULL;
    link->owner = peer;
    link_set_deadline(link, 0);
    if (hello->role == ROLE_CONTROL)
        attach_control(peer, link, hello, dialled);
    else
        attach_bulk(peer, link, hello->via);
    cluster_review(peer->cluster);
}

void peers_readdress(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->peer_count; i++)
        cluster->peers[i]->wanted = false;
    for (size_t i = 0; i < cluster->identity.peers.count; i++) {
        const struct contact *contact = &cluster->identity.peers.items[i];
        struct peer *peer = contact->node == cluster->identity.node ? NULL : peer_add(cluster, contact->node);
        if (!peer)
            continue;
        peer->wanted = true;
        if (!peer->control) {
            peer->address = contact->address;
            dial_soon(peer);
        }
    }
}

static bool is_up(const struct peer *peer)
{
    const struct member *member = cluster_member(peer->cluster, peer->id);
    return member && member->session;
}

static bool can_relay(const struct peer *third, const struct peer *peer)
{
    return third && third->hearing == HEARING_HEARD && report_hears(&third->report, peer->id) && is_up(third) &&
           is_up(peer);
}

/* One attempt a tick, and each starts its search at another member, in case one cannot dial the peer. */
static void review_detour(struct peer *peer)
{
    const struct cluster *cluster = peer->cluster;
    if (peer->via && !can_relay(peer_find(cluster, peer->via), peer))
        peer_drop_bulk(peer);
    if (peer->control || peer->hearing != HEARING_SUSPECT || cluster->identity.node > peer->id ||
        peer->detour_tick == cluster->ticks)
        return;
    for (size_t i = 0; i < cluster->peer_count && !peer->via; i++) {
        const struct peer *third = cluster->peers[(cluster->ticks + i) % cluster->peer_count];
        if (can_relay(third, peer)) {
            peer->via = third->id;
            peer->detour_tick = cluster->ticks;
            peer->detour = greeting_dial_detour(peer, third);
        }
    }
}

/* False if the peer is of no more use. */
static bool review_peer(struct peer *peer)
{
    struct cluster *cluster = peer->cluster;
    bool gone = census_gone(&cluster->census, peer->id);
    if (gone && peer->control)
        greeting_refuse(peer->control, REFUSAL_FORGOTTEN);
    if (gone || !cluster_in_good_standing(cluster) || (!peer->wanted && !peer->control)) {
        drop_links(peer, HEARING_SUSPECT);
        return false;
    }
    review_detour(peer);
    if (peer->bulk && !peer->announced && cluster->ready && cluster_member(cluster, peer->id)) {
        if (peer->via)
            log_info(cluster->log, "reaching %s through %s", cluster_member(cluster, peer->id)->name,
                     cluster_member(cluster, peer->via)->name);
        peer->announced = true;
        link_release(peer->bulk);
        cluster_tell_link(cluster, peer->id, true);
    }
    return true;
}

void peers_review(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->peer_count;) {
        struct peer *peer = cluster->peers[i];
        if (review_peer(peer)) {
            i++;
            continue;
        }
        cluster->peers[i] = cluster->peers[--cluster->peer_count];
        peer_free(peer);
    }
    relays_review(cluster);
    if (cluster->report_changed)
        send_reports(cluster);
}

static void tick_bulk(struct peer *peer)
{
    /* A link that is not announced is not read, so its silence means nothing. */
    if (link_stirred(peer->bulk) || !peer->announced)
        peer->bulk_silence = 0;
    else
        peer->bulk_silence += peer->bulk->paused ? 1 : WAITING_FACTOR;
    /* After a short outage TCP may wait seconds more to resend, so dialling again is quicker. */
    if (peer->bulk_silence > WAITING_FACTOR * SILENCE_TICKS)
        on_bulk_end(peer->bulk, "it has stalled");
    else if (!link_congested(peer->bulk))
        link_send(peer->bulk, FRAME_PING, SLICE(""));
}

static void tick_peer(struct peer *peer)
{
    if (peer->control && link_stirred(peer->control)) {
        peer->silent_ticks = 0;
        if (peer->bulk)
            peer->backoff_ms = 0;
    } else if (peer->hearing != HEARING_SUSPECT && ++peer->silent_ticks >= SILENCE_TICKS) {
        if (peer->control)
            lose(peer, "it has fallen silent");
        else
            set_hearing(peer, HEARING_SUSPECT);
    }
    if (peer->bulk)
        tick_bulk(peer);
}

void peers_tick(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->peer_count; i++)
        tick_peer(cluster->peers[i]);
    cluster->report_changed = true;
}

void peers_catch_up(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->peer_count; i++)
        if (cluster->peers[i]->bulk)
            link_catch_up(cluster->peers[i]->bulk);
}

void peers_free(struct cluster *cluster)
{
    while (cluster->peer_count)
        peer_free(cluster->peers[--cluster->peer_count]);
    relays_review(cluster);
}

void peers_look(const struct cluster *cluster, struct outlook *out)
{
    const struct replica_status *status = replica_status(cluster->db);
    struct view *view = &out->view;
    own_report(cluster, &out->own);
    view->self = cluster->identity.node;
    view->voters = 0;
    for (size_t i = 0; i < status->seat_count; i++)
        view->voters += status->seats[i].voter;
    view->count = cluster->census.count;
    for (size_t i = 0; i < view->count; i++) {
        const struct member *member = &cluster->census.entries[i].member;
        const struct peer *peer = peer_find(cluster, member->id);
        bool own = member->id == view->self, heard = peer && peer->hearing == HEARING_HEARD;
        uint64_t incarnation = own ? cluster->identity.incarnation : heard ? peer->incarnation : member->incarnation;
        /* A RAM node's vote died with the process that had it. */
        bool voter = replica_votes(cluster->db, member->id) && !(member->ram && incarnation != member->incarnation);
        bool newly_heard = heard && cluster->ticks - peer->hearing_tick < SILENCE_TICKS;
        view->nodes[i] = (struct view_node){member, own ? &out->own : heard ? &peer->report : NULL, voter, newly_heard};
    }
}
