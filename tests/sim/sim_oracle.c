/* The promises, checked against what clients see and against each row of a queue as it is first applied anywhere.
 * A confirmed message may vanish only with an *excuse*, which is given at the moment when a promise stops applying. */
#include "broker/queue/state.h"
#include "broker/store/backlog.h"
#include "broker/store/tables.h"
#include "tests/sim/sim.h"

#include <inttypes.h>

enum { MOST_LIVES = 128, PRIORITIES = 3, TAG_BYTES = 12, BODY_BYTES = 8192 };

/* A queue from its declaration to its deletion. */
struct life {
    uint64_t id;
    size_t slot;
    struct placement row;
    uint64_t version, row_seen_us;
    uint64_t quorate_us; /* When a majority of its copies was last known to be synchronised. */
    uint64_t led_epoch;  /* The highest whose master has begun to act. */
    unsigned purges;     /* That may yet take effect. */
    bool forgetful;      /* A master has lacked the record of which requests were acted on. */
    bool doomed, gone;   /* A client has asked for its deletion, and that has happened. */
};

struct fate {
    struct life *life;
    const struct sim_node *publisher;
    struct handle *handle;
    uint32_t size;
    uint8_t priority;
    bool persistent;
    bool tracked; /* Its node had a session. */
    uint64_t led_epoch, published_us, confirmed_us;
    enum outcome outcome;

    uint64_t id;                   /* Of its first delivery. */
    bool in_order;                 /* That id shows its place in the order of publishing. */
    const struct sim_node *holder; /* Its client holds the message, or has acknowledged it. */
    uint32_t holder_era;
    bool unflagged, letter_unflagged, consumed, excused;
};

static struct {
    struct life lives[MOST_LIVES];
    size_t life_count;
    uint64_t applied;  /* The highest index on any node. */
    struct ring fates; /* By serial, from 1. */
    struct idmap by_id[MOST_LIVES];
} oracle;

void oracle_reset(void)
{
    ring_deinit(&oracle.fates);
    for (size_t i = 0; i < oracle.life_count; i++)
        idmap_deinit(&oracle.by_id[i]);
    oracle.life_count = oracle.applied = 0;
}

static struct fate *fate_of(uint32_t serial)
{
    EXPECT(serial && serial <= oracle.fates.count, "message %u was never published", serial);
    return RING_AT(&oracle.fates, struct fate, serial - 1);
}

static struct life *find_life(uint64_t id)
{
    for (size_t i = oracle.life_count; i-- > 0;)
        if (oracle.lives[i].id == id)
            return &oracle.lives[i];
    return NULL;
}

static struct life *life_of(const struct sim_client *client)
{
    return find_life(handle_identity(client->handle));
}

static bool waived(const struct life *life)
{
    return sim.slots[life->slot].waived;
}

/* Any message may be on its way through the queue of dead letters. */
static void excuse(const struct life *life, bool persistent_too, const char *why)
{
    TRACE("excusing %.*s: %s", SLICE_ARGS(sim.slots[life->slot].name), why);
    for (uint32_t serial = 1; serial <= oracle.fates.count; serial++) {
        struct fate *fate = fate_of(serial);
        if ((fate->life == life || life->slot == DEAD_SLOT) && (persistent_too || !fate->persistent))
            fate->excused = true;
    }
}

static struct sim_node *node_with_id(uint64_t id)
{
    each_node(node)
        if (node->id == id)
            return node;
    sim_fail("a row names an unknown node");
}

static void trace_row(const struct life *life)
{
    struct buf text = {0};
    for (size_t i = 0; i < life->row.count; i++) {
        const struct copy *copy = &life->row.copies[i];
        buf_printf(&text, " h%zu/%" PRIu64 "%s", node_with_id(copy->node)->index, copy->incarnation,
                   copy->synchronised ? "" : "(behind)");
    }
    sim_print("row of %.*s %" PRIx64 ": epoch %" PRIu64 ",%s", SLICE_ARGS(sim.slots[life->slot].name), life->id,
              life->row.epoch, text.data);
    buf_deinit(&text);
}

static void note_sessions(const struct cluster *cluster)
{
    uint64_t applied = mnesia_applied(cluster_db(cluster));
    if (applied < oracle.applied)
        return;
    oracle.applied = applied;
    each_node(node) {
        const struct member *member = cluster_member(cluster, node->id);
        if (member && member->session != node->session) {
            node->ended_session = max_u64(node->ended_session, node->session);
            node->session = member->session;
            node->session_seen_us = sim.now_us;
        }
    }
}

/* True if the copy is synchronised, and has been up since before anybody could have acted on the present row. */
static bool steady(const struct life *life, size_t index)
{
    const struct copy *copy = &life->row.copies[index];
    const struct member *member = cluster_member(sim.current->cluster, copy->node);
    const struct sim_node *node = node_with_id(copy->node);
    return copy->synchronised && member->session && member->session == node->session &&
           member->incarnation == copy->incarnation && node->session_seen_us < life->row_seen_us;
}

/* A master that hands over may drop a slave in the same step. */
static bool dropped(const struct life *life, size_t index, const struct placement *next)
{
    index = placement_find(next, life->row.copies[index].node);
    return index == PLACEMENT_NOBODY || !next->copies[index].synchronised;
}

static bool heir_restarted(const struct life *life, const struct placement *next)
{
    size_t index = placement_find(&life->row, next->copies[0].node);
    return index != PLACEMENT_NOBODY && life->row.copies[index].incarnation != next->copies[0].incarnation;
}

static void check_promotion(const struct life *life, const struct placement *next)
{
    size_t index = placement_find(&life->row, next->copies[0].node);
    EXPECT(index != PLACEMENT_NOBODY, "a node without a copy was promoted");
    EXPECT(life->row.copies[index].synchronised || waived(life), "a slave that is not synchronised was promoted");
    bool restarted = heir_restarted(life, next);
    for (size_t i = 1; i < (restarted ? life->row.count : index); i++)
        EXPECT(!steady(life, i) || dropped(life, i, next) || waived(life) ||
                   (!restarted && sim.slots[life->slot].steered),
               "the oldest synchronised slave was passed over");
}

static bool quorate(const struct placement *row)
{
    size_t counted = 0, synchronised = 0;
    for (size_t i = 0; i < row->count; i++) {
        counted += row->copies[i].counted;
        synchronised += row->copies[i].synchronised;
    }
    return 2 * synchronised > counted;
}

static void on_deleted(struct life *life)
{
    if (life->gone)
        return;
    TRACE("%.*s %" PRIx64 " is gone", SLICE_ARGS(sim.slots[life->slot].name), life->id);
    life->gone = true;
    EXPECT(life->doomed || !life->row.durable, "a durable queue was deleted unasked");
    if (!life->doomed)
        oracle_disturbed(NULL, "a queue was lost");
}

static struct life *new_life(const struct mnesia_record *record)
{
    EXPECT(oracle.life_count < MOST_LIVES, "too many queues");
    struct life *life = &oracle.lives[oracle.life_count++];
    *life = (struct life){.id = record->created};
    while (sim.slots[life->slot].name.data[0] != record->key.data[record->key.size - 1])
        life->slot++;
    life->doomed = sim.slots[life->slot].auto_delete;
    /* A deletion that a node applies as it loads its tables is not reported. */
    for (struct life *earlier = oracle.lives; earlier < life; earlier++)
        if (earlier->slot == life->slot)
            on_deleted(earlier);
    return life;
}

static void on_row(UNUSED struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                   const struct mnesia_record *after)
{
    struct slice key = (after ? after : before)->key;
    if (!key.data[0] || key.data[key.size - 1] == SIM_STREAM[0])
        return; /* The hidden queue of a delayed exchange, or the stream. */
    struct life *life = find_life((after ? after : before)->created);
    if (!after) {
        on_deleted(life);
        return;
    }
    life = life ? life : new_life(after);
    if (after->version <= life->version)
        return;
    struct placement row;
    struct slice definition;
    EXPECT(placement_decode(after->value, &row, &definition), "a row is malformed");
    note_sessions(sim.current->cluster);
    if (before && before->version == life->version && row.epoch != life->row.epoch)
        check_promotion(life, &row);
    if (row.epoch != life->row.epoch && heir_restarted(life, &row))
        excuse(life, false, "no synchronised copy stayed up");
    if (life->version && quorate(&life->row))
        life->quorate_us = sim.now_us;
    life->row = row;
    life->version = after->version;
    life->row_seen_us = sim.now_us;
    sim.row_changed = true;
    if (sim.tracing)
        trace_row(life);
}

void oracle_watch(struct sim_node *node)
{
    node->applied = 0;
    memset(node->led, 0, sizeof node->led);
    node->rows.on_change = on_row;
    mnesia_subscribe(cluster_db(node->cluster), TABLE_QUEUES, &node->rows);
}

static void note_master(struct sim_node *node, size_t slot, const struct handle *handle)
{
    struct life *life = find_life(handle_identity(handle));
    struct placement row;
    group_placement(handle->group, &row);
    life->led_epoch = max_u64(life->led_epoch, row.epoch);
    if (node->led[slot] != life->id && row.copies[0].incarnation != cluster_incarnation(node->cluster))
        excuse(life, false, "its only copy restarted");
    node->led[slot] = life->id;
    life->forgetful |= mirror_forgetful(handle->group);
    EXPECT(!life->forgetful || !sim.gentle || sim.slots[slot].steered, "one failover lost the record of requests");
    bool relieved = false;
    for (size_t i = 1; i < row.count; i++)
        relieved |= row.copies[i].synchronised;
    if (!relieved && backlog_damaged(group_backlog(handle->group)))
        excuse(life, true, "its only synchronised copy is damaged");
}

void oracle_after_pass(struct sim_node *node)
{
    uint64_t applied = mnesia_applied(cluster_db(node->cluster));
    if (applied == node->applied && node->queues == node->queues_seen && !sim.rotten)
        return;
    node->applied = applied;
    node->queues_seen = node->queues;
    note_sessions(node->cluster);
    for (size_t slot = 0; slot < SIM_SLOTS; slot++) {
        const struct handle *handle = sim_node_find(node, slot);
        if (handle && handle->queue)
            note_master(node, slot, handle);
    }
}

static struct slice body_of(uint32_t serial, uint32_t size)
{
    static uint8_t body[BODY_BYTES];
    memset(body, (int)(serial % 251), size);
    memcpy(body, &serial, sizeof serial);
    memcpy(body + sizeof serial, "~message", TAG_BYTES - sizeof serial);
    return slice_of(body, size);
}

struct blob *oracle_compose(const struct sim_client *client, uint32_t *serial)
{
    struct life *life = life_of(client);
    struct fate *fate = RING_PUSH(&oracle.fates, struct fate);
    *serial = (uint32_t)oracle.fates.count;
    *fate = (struct fate){.life = life,
                          .publisher = client->node,
                          .handle = client->handle,
                          .size = TAG_BYTES + (uint32_t)sim_below(sim_one_in(8) ? sim.largest_bytes : 40),
                          .led_epoch = life->led_epoch,
                          .published_us = sim.now_us,
                          .tracked = cluster_session(client->node->cluster) != 0,
                          .excused = life->purges > 0};
    fate->priority = (uint8_t)sim_below(PRIORITIES);
    fate->persistent = sim_below(100) >= sim.transient_percent;
    struct message message = {.properties = SLICE("\0\0"),
                              .body = body_of(*serial, fate->size),
                              .priority = fate->priority,
                              .persistent = fate->persistent,
                              .expires = client->slot != DEAD_SLOT && !sim.plain && sim_one_in(24)};
    message.ttl_ms = sim_below(300);
    fate->persistent |= sim.slots[life->slot].quorum;
    TRACE("publishes %u to %.*s, %s", *serial, SLICE_ARGS(sim.slots[life->slot].name),
          fate->persistent ? "persistent" : "transient");
    return message_encode(NULL, &message);
}

void oracle_disturbed(const struct sim_node *node, const char *how)
{
    TRACE("%s", how);
    EXPECT(!sim.gentle || (node && node->victim), "a surviving client noticed a fault: %s", how);
}

/* A queue that deletes itself may be gone at any time, though never from under a consumer. */
void oracle_refusal(const struct sim_client *client, const char *how)
{
    if (!sim.slots[client->slot].auto_delete)
        oracle_disturbed(client->node, how);
}

void oracle_outcome(const struct sim_node *node, uint32_t serial, enum outcome outcome)
{
    struct fate *fate = fate_of(serial);
    TRACE("%u is %s", serial, outcome == OUTCOME_ACCEPTED ? "confirmed" : "refused");
    EXPECT(fate->outcome == OUTCOME_PENDING, "message %u had two outcomes", serial);
    fate->outcome = outcome;
    if (outcome != OUTCOME_ACCEPTED) {
        if (outcome != OUTCOME_NO_CONSUMER)
            oracle_refusal(&node->clients[fate->life->slot], "a publish was refused");
        return;
    }
    fate->confirmed_us = sim.now_us;
    sim.confirmed = true;
    EXPECT(!sim.slots[fate->life->slot].quorum || quorate(&fate->life->row) || sim.rotten ||
               fate->life->quorate_us >= fate->published_us,
           "message %u was confirmed by a minority of its quorum queue's copies", serial);
    EXPECT(fate->handle->epoch >= fate->led_epoch || waived(fate->life),
           "message %u was confirmed by a master that had been replaced before it was published", serial);
}

enum outcome oracle_outcome_of(uint32_t serial)
{
    return fate_of(serial)->outcome;
}

/* True if the client's node has yet to learn that it was declared down, or that the queue has a new master. Its
 * delivery may then have been overtaken by a later one. */
static bool overtaken(const struct sim_client *client, const struct life *life)
{
    const struct sim_node *node = client->node;
    if (client->handle->local && !mnesia_current(cluster_db(node->cluster)))
        return false;
    return client->handle->epoch < life->row.epoch || cluster_session(node->cluster) <= node->ended_session;
}

static bool exactly_once(const struct fate *fate)
{
    return sim.gentle && fate->tracked && !fate->life->forgetful;
}

static void check_repeat(const struct sim_client *client, uint32_t serial, const struct delivery *delivery)
{
    const struct fate *fate = fate_of(serial);
    EXPECT(delivery->redelivered || (!fate->unflagged && overtaken(client, fate->life)),
           "message %u was delivered again without the flag", serial);
    if (!exactly_once(fate))
        return;
    EXPECT(delivery->hold.id == fate->id, "message %u was queued twice", serial);
    EXPECT(!fate->holder || fate->holder->victim || fate->holder->era != fate->holder_era || client->node->victim,
           "message %u was delivered again although a surviving client had it", serial);
}

uint32_t oracle_delivery(const struct sim_client *client, const struct delivery *delivery)
{
    struct message message;
    uint32_t serial = 0;
    EXPECT(message_decode(blob_slice(delivery->message), &message) && message.body.size >= TAG_BYTES,
           "a delivery is malformed");
    memcpy(&serial, message.body.data, sizeof serial);
    struct fate *fate = fate_of(serial);
    struct life *life = life_of(client);
    TRACE("gets %u from %.*s as %" PRIx64 "%s", serial, SLICE_ARGS(sim.slots[life->slot].name), delivery->hold.id,
          delivery->redelivered ? ", redelivered" : "");
    EXPECT(slice_equal(message.body, body_of(serial, fate->size)), "message %u was altered", serial);
    void *known = idmap_put(&oracle.by_id[life - oracle.lives], delivery->hold.id, (void *)(uintptr_t)serial);
    EXPECT(!known || (uintptr_t)known == serial || delivery->redelivered || waived(life),
           "message %u has the id of another", serial);
    if (life != fate->life) {
        EXPECT(life->slot == DEAD_SLOT, "message %u came out of another queue", serial);
        bool again = known || (fate->letter_unflagged && !waived(fate->life));
        EXPECT(!again || delivery->redelivered || waived(life) || overtaken(client, life),
               "the letter of message %u was delivered again without the flag", serial);
        fate->letter_unflagged |= !delivery->redelivered;
        return serial;
    }
    if (fate->id && !waived(life))
        check_repeat(client, serial, delivery);
    if (!fate->id) {
        fate->id = delivery->hold.id;
        fate->in_order = !waived(life) && (exactly_once(fate) || !delivery->redelivered);
    }
    fate->unflagged |= !delivery->redelivered;
    fate->holder = client->node;
    fate->holder_era = client->node->era;
    return serial;
}

void oracle_settle(const struct sim_client *client, uint32_t serial, enum settlement settlement)
{
    static const char *const verbs[] = {"acks", "rejects", "requeues"};
    struct fate *fate = fate_of(serial);
    TRACE("%s %u", verbs[settlement], serial);
    fate->consumed |= settlement == SETTLE_ACK;
    if (settlement != SETTLE_ACK && fate->holder == client->node)
        fate->holder = NULL;
}

void oracle_declared(const struct sim_client *client)
{
    each_node(node)
        EXPECT(!node->cluster || !mnesia_current(cluster_db(node->cluster)) ||
                   mnesia_applied(cluster_db(node->cluster)) > client->declared_after,
               "a declaration was answered before h%zu knew of it", node->index);
}

void oracle_purge(const struct sim_client *client, bool begins)
{
    struct life *life = life_of(client);
    life->purges += begins ? 1 : -1U;
    if (begins)
        excuse(life, true, "a purge");
    else
        TRACE("the purge has ended");
}

void oracle_delete(const struct sim_client *client)
{
    TRACE("deletes %.*s", SLICE_ARGS(sim.slots[client->slot].name));
    life_of(client)->doomed = true;
}

struct slice oracle_pick_stored(void)
{
    for (int tries = 0; oracle.fates.count && tries < 32; tries++) {
        uint32_t serial = 1 + (uint32_t)sim_below(oracle.fates.count);
        const struct fate *fate = fate_of(serial);
        if (fate->persistent && fate->confirmed_us && fate->confirmed_us + SECOND / 2 < sim.now_us && !fate->consumed)
            return body_of(serial, TAG_BYTES);
    }
    return SLICE("");
}

void oracle_final(void)
{
    static uint64_t last_ids[MOST_LIVES][SIM_NODES][PRIORITIES];
    memset(last_ids, 0, sizeof last_ids);
    for (uint32_t serial = 1; serial <= oracle.fates.count; serial++) {
        const struct fate *fate = fate_of(serial);
        const struct life *life = fate->life;
        EXPECT(fate->outcome != OUTCOME_ACCEPTED || fate->consumed || fate->excused || life->gone || waived(life) ||
                   sim.slots[DEAD_SLOT].waived,
               "message %u was confirmed and is lost", serial);
        EXPECT(fate->outcome != OUTCOME_NO_CONSUMER || !fate->id || !exactly_once(fate),
               "message %u was both returned and delivered", serial);
        uint64_t *last = &last_ids[life - oracle.lives][fate->publisher->index][entry_lane(fate->id)];
        if (!fate->in_order)
            continue;
        EXPECT(fate->id > *last, "message %u overtook an earlier one of its publisher", serial);
        *last = fate->id;
    }
}
