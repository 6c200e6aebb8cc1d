/* A record's key is the scoped client id. Its value:
 *
 *   version u8 | token u64 | node u64 | node's session u64 | left_wall_ms u64 | expiry_s u32 | flags u8 | will
 *
 * The flags are `resumed`, and above it a bit for each QoS whose queue the client counts on. */
#include "broker/mqtt/registry.h"

#include "broker/amqp/reply.h"
#include "broker/store/tables.h"
#include "common/map.h"

enum { RECORD_VERSION = 1, FEATURE_LEVEL = 2, MAX_ATTEMPTS = 64, RETRY_MS = 5000, LONGEST_SLEEP_MS = 3600000 };

struct standing {
    uint64_t token; /* Of the claim that holds it, or zero. */
    uint64_t node, node_session;
    uint64_t left_wall_ms; /* Since when nobody holds it. */
    uint32_t expiry_s;
    bool resumed;
    uint8_t queues; /* A bit for each QoS. */
    struct slice will;
};

struct registry {
    struct cluster *cluster;
    struct mnesia *db;
    struct will_options wills;
    struct mnesia_subscriber subscriber;
    struct cluster_watcher watcher;
    struct idmap claims; /* This node's, by token. */
    struct map chores;   /* By record key. */
};

struct claim {
    struct registry *registry;
    struct claim_request request; /* Its `owner` is NULL once it is released. Its slices are not set. */
    struct slice key;
    struct standing entry;   /* What the record should say. It owns its will. */
    struct slice older_will; /* Of the session that it replaces, if nobody else will publish that. */
    struct mnesia_call call;
    struct task oust;
    unsigned attempts;
    bool present;   /* For on_claimed. */
    bool will_owed; /* It was ousted in a way that makes its will due. */
};

/* A record that no running connection holds. */
struct chore {
    struct registry *registry;
    struct slice key;
    struct timer timer;
    bool will_sent;
};

struct slice registry_queue_name(struct queue_name_room *room, struct slice client_id, uint8_t qos)
{
    snprintf(room->bytes, sizeof room->bytes, REGISTRY_QUEUE_PREFIX "%.*sqos%c", SLICE_ARGS(client_id), '0' + qos);
    return slice_from(room->bytes);
}

/* Records */

static bool decode(const struct mnesia_record *record, struct standing *out)
{
    struct cursor c = cursor_over(record ? record->value : SLICE(""));
    bool known = cursor_u8(&c) == RECORD_VERSION;
    out->token = cursor_u64(&c);
    out->node = cursor_u64(&c);
    out->node_session = cursor_u64(&c);
    out->left_wall_ms = cursor_u64(&c);
    out->expiry_s = cursor_u32(&c);
    uint8_t flags = cursor_u8(&c);
    out->resumed = flags & 1;
    out->queues = flags >> 1;
    out->will = cursor_rest(&c);
    return known && cursor_ok(&c);
}

static struct slice vhost_of(struct slice key)
{
    struct cursor c = cursor_over(key);
    return cursor_shortstr(&c);
}

static void publish_will(const struct registry *registry, struct slice key, struct slice will)
{
    struct cursor c = cursor_over(key);
    struct slice vhost = cursor_shortstr(&c);
    will_publish(&registry->wills, vhost, cursor_rest(&c), will);
}

static void put_entry(struct mnesia_txn *txn, struct slice key, const struct standing *entry)
{
    struct buf value = {0};
    buf_u8(&value, RECORD_VERSION);
    buf_u64(&value, entry->token);
    buf_u64(&value, entry->node);
    buf_u64(&value, entry->node_session);
    buf_u64(&value, entry->left_wall_ms);
    buf_u32(&value, entry->expiry_s);
    buf_u8(&value, (uint8_t)(entry->queues << 1 | entry->resumed));
    buf_put(&value, entry->will);
    mnesia_put(txn, TABLE_MQTT_SESSIONS, key, buf_slice(&value),
               &(struct mnesia_ties){.parents = {{TABLE_VHOSTS, vhost_of(key)}}});
    buf_deinit(&value);
}

static struct slice queue_key(struct scoped_key *room, struct slice key, uint8_t qos)
{
    struct cursor c = cursor_over(key);
    struct slice vhost = cursor_shortstr(&c);
    struct queue_name_room name;
    return scoped_key(room, vhost, registry_queue_name(&name, cursor_rest(&c), qos));
}

static void delete_queues(struct mnesia_txn *txn, struct slice key)
{
    struct scoped_key room;
    for (uint8_t qos = 0; qos <= 1; qos++)
        mnesia_delete(txn, TABLE_QUEUES, queue_key(&room, key, qos));
}

static uint8_t existing_queues(const struct registry *registry, struct slice key)
{
    struct scoped_key room;
    uint8_t queues = 0;
    for (uint8_t qos = 0; qos <= 1; qos++)
        if (mnesia_get(registry->db, TABLE_QUEUES, queue_key(&room, key, qos)))
            queues |= (uint8_t)(1U << qos);
    return queues;
}

static uint64_t wall_ms(const struct registry *registry)
{
    return loop_wall_ms(registry->wills.loop);
}

static uint64_t expiry_wall_ms(const struct standing *entry)
{
    return entry->expiry_s == REGISTRY_NEVER_EXPIRES ? UINT64_MAX
                                                     : entry->left_wall_ms + entry->expiry_s * UINT64_C(1000);
}

static uint64_t will_wall_ms(const struct standing *entry)
{
    return entry->left_wall_ms + min_u64(will_delay_s(entry->will), entry->expiry_s) * 1000;
}

/* Writes what is left of a session that nobody holds. */
static void store_unheld(struct registry *registry, const struct mnesia_record *record, struct standing entry,
                         struct mnesia_call *call)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_guard_version(txn, TABLE_MQTT_SESSIONS, record->key, record->version);
    entry.token = 0;
    if (!entry.will.size && expiry_wall_ms(&entry) <= wall_ms(registry)) {
        mnesia_delete(txn, TABLE_MQTT_SESSIONS, record->key);
        delete_queues(txn, record->key);
    } else {
        put_entry(txn, record->key, &entry);
    }
    mnesia_submit(registry->db, txn, MNESIA_WAIT_HERE, call);
}

static bool held(const struct registry *registry, const struct standing *entry)
{
    const struct member *member = entry->token ? cluster_member(registry->cluster, entry->node) : NULL;
    return member && member->session == entry->node_session &&
           (entry->node != cluster_self(registry->cluster) || idmap_get(&registry->claims, entry->token));
}

/* Chores */

static void chore_free(struct chore *chore)
{
    if (!chore)
        return;
    timer_stop(&chore->timer);
    slice_free(chore->key);
    free(chore);
}

static void do_chore(struct timer *timer)
{
    struct chore *chore = CONTAINER_OF(timer, struct chore, timer);
    struct registry *registry = chore->registry;
    const struct mnesia_record *record = mnesia_get(registry->db, TABLE_MQTT_SESSIONS, chore->key);
    struct standing entry;
    /* Only its own node can tell that a claim which timed out took effect after all. */
    if (!decode(record, &entry) || held(registry, &entry) ||
        !(cluster_leading(registry->cluster) || (entry.token && entry.node == cluster_self(registry->cluster))))
        return;
    uint64_t now_ms = wall_ms(registry);
    uint64_t due_ms = entry.token ? 0 : entry.will.size ? will_wall_ms(&entry) : expiry_wall_ms(&entry);
    timer_start(registry->wills.loop, timer, due_ms > now_ms ? min_u64(due_ms - now_ms, LONGEST_SLEEP_MS) : RETRY_MS,
                do_chore);
    if (due_ms > now_ms)
        return;
    if (entry.token) {
        entry.left_wall_ms = now_ms;
    } else {
        if (!chore->will_sent)
            publish_will(registry, record->key, entry.will);
        chore->will_sent = true;
        entry.will.size = 0;
    }
    store_unheld(registry, record, entry, NULL);
}

static void review(struct registry *registry, const struct mnesia_record *record)
{
    struct standing entry;
    if (!decode(record, &entry) || held(registry, &entry))
        return;
    struct chore *chore = map_get(&registry->chores, record->key);
    if (!chore) {
        chore = xmalloc(sizeof *chore);
        *chore = (struct chore){.registry = registry, .key = slice_copy(record->key)};
        map_put(&registry->chores, chore->key, chore);
    }
    timer_start(registry->wills.loop, &chore->timer, 0, do_chore);
}

static void on_members(struct cluster_watcher *watcher)
{
    struct registry *registry = CONTAINER_OF(watcher, struct registry, watcher);
    size_t position = 0;
    for (const struct mnesia_record *record; (record = mnesia_next(registry->db, TABLE_MQTT_SESSIONS, &position));)
        review(registry, record);
}

/* Claims */

static void oust(struct task *task)
{
    struct claim *claim = CONTAINER_OF(task, struct claim, oust);
    claim->request.on_ousted(claim->request.owner);
}

static void on_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    struct registry *registry = CONTAINER_OF(subscriber, struct registry, subscriber);
    struct standing old, new;
    struct claim *claim = decode(before, &old) ? idmap_get(&registry->claims, old.token) : NULL;
    if (claim && claim->request.owner) {
        claim->will_owed = decode(after, &new) && new.token &&
                           (!new.resumed || !will_delay_s(claim->entry.will) || !claim->entry.expiry_s);
        loop_defer(registry->wills.loop, &claim->oust, oust);
    }
    if (before)
        chore_free(map_remove(&registry->chores, before->key));
    review(registry, after);
}

static void claim_free(struct claim *claim)
{
    mnesia_abandon(&claim->call);
    slice_free(claim->key);
    slice_free(claim->entry.will);
    slice_free(claim->older_will);
    free(claim);
}

/* NULL unless the claim holds it. */
static const struct mnesia_record *record_of(const struct claim *claim)
{
    const struct mnesia_record *record = mnesia_get(claim->registry->db, TABLE_MQTT_SESSIONS, claim->key);
    struct standing entry;
    return decode(record, &entry) && entry.token == claim->entry.token ? record : NULL;
}

/* Runs until the record is no longer the released claim's. */
static void let_go(struct mnesia_call *call, UNUSED enum mnesia_result result)
{
    struct claim *claim = CONTAINER_OF(call, struct claim, call);
    const struct mnesia_record *record = record_of(claim);
    call->done = let_go;
    if (record)
        store_unheld(claim->registry, record, claim->entry, call);
    else
        claim_free(idmap_remove(&claim->registry->claims, claim->entry.token));
}

void claim_note_queues(struct claim *claim, const bool used[2])
{
    claim->entry.queues = (uint8_t)(used[1] << 1 | used[0]);
}

void claim_release(struct claim *claim, uint32_t expiry_s, bool will_due)
{
    struct registry *registry = claim->registry;
    struct standing *entry = &claim->entry;
    claim->request.owner = NULL;
    task_cancel(&claim->oust);
    entry->expiry_s = expiry_s;
    entry->left_wall_ms = wall_ms(registry);
    bool publish = will_due && (record_of(claim) ? will_wall_ms(entry) == entry->left_wall_ms : claim->will_owed);
    if (publish)
        publish_will(registry, claim->key, entry->will);
    if (publish || !will_due)
        entry->will.size = 0;
    if (claim->call.pending)
        claim->call.done = let_go;
    else
        let_go(&claim->call, MNESIA_OK);
}

static void submit_claim(struct claim *claim)
{
    struct registry *registry = claim->registry;
    const struct mnesia_record *record = mnesia_get(registry->db, TABLE_MQTT_SESSIONS, claim->key);
    struct mnesia_txn *txn = mnesia_txn_new();
    struct standing old;
    bool found = decode(record, &old);
    if (found)
        mnesia_guard_version(txn, TABLE_MQTT_SESSIONS, claim->key, record->version);
    else
        mnesia_guard_absent(txn, TABLE_MQTT_SESSIONS, claim->key);
    bool over = found && (old.token ? !old.expiry_s : expiry_wall_ms(&old) <= wall_ms(registry));
    claim->entry.resumed = !claim->request.clean && !over;
    uint8_t existing = existing_queues(registry, claim->key);
    claim->entry.queues = claim->entry.resumed ? old.queues | existing : 0;
    claim->present = claim->entry.resumed && (found || existing) && claim->entry.queues == existing;
    claim->entry.node_session = cluster_session(registry->cluster);
    put_entry(txn, claim->key, &claim->entry);
    if (!claim->entry.resumed)
        delete_queues(txn, claim->key);
    const struct chore *chore = map_get(&registry->chores, claim->key);
    bool owed = found && !held(registry, &old) && !(chore && chore->will_sent) &&
                (!claim->entry.resumed || !will_delay_s(old.will));
    slice_free(claim->older_will);
    claim->older_will = slice_copy(owed ? old.will : SLICE(""));
    mnesia_submit(registry->db, txn, MNESIA_WAIT_EVERYWHERE, &claim->call);
}

static void on_claim_result(struct mnesia_call *call, enum mnesia_result result)
{
    struct claim *claim = CONTAINER_OF(call, struct claim, call);
    struct error error;
    if (result == MNESIA_OK) {
        /* A snapshot can bring a later claim without ever showing this one. */
        if (!record_of(claim))
            loop_defer(claim->registry->wills.loop, &claim->oust, oust);
        publish_will(claim->registry, claim->key, claim->older_will);
        claim->request.on_claimed(claim->request.owner, NULL, claim->present);
    } else if (result == MNESIA_CONFLICT && ++claim->attempts < MAX_ATTEMPTS) {
        submit_claim(claim);
    } else {
        error_set(&error, REPLY_INTERNAL_ERROR, "cannot register the client id: %s",
                  result == MNESIA_CONFLICT ? "others keep changing its session"
                                            : "this node cannot reach a majority of the cluster");
        claim->request.on_claimed(claim->request.owner, &error, false);
    }
}

struct claim *claim_new(struct registry *registry, const struct claim_request *request, struct error *error)
{
    struct scoped_key room;
    struct slice key = scoped_key(&room, request->vhost, request->client_id);
    const struct mnesia_record *record = mnesia_get(registry->db, TABLE_MQTT_SESSIONS, key);
    struct standing old;
    if (cluster_feature_level(registry->cluster) < FEATURE_LEVEL || (record && !decode(record, &old))) {
        error_set(error, REPLY_INTERNAL_ERROR, "cannot register the client id: the nodes run different releases");
        return NULL;
    }
    struct claim *claim = xmalloc(sizeof *claim);
    *claim = (struct claim){
        .registry = registry,
        .request = {.clean = request->clean,
                    .owner = request->owner,
                    .on_claimed = request->on_claimed,
                    .on_ousted = request->on_ousted},
        .key = slice_copy(key),
        .entry = {.node = cluster_self(registry->cluster),
                  .expiry_s = request->expiry_s,
                  .will = slice_copy(request->will)},
        .call.done = on_claim_result,
    };
    loop_random(registry->wills.loop, &claim->entry.token, sizeof claim->entry.token);
    claim->entry.token |= 1;
    idmap_put(&registry->claims, claim->entry.token, claim);
    submit_claim(claim);
    return claim;
}

struct registry *registry_new(struct cluster *cluster, const struct will_options *wills)
{
    struct registry *registry = xmalloc(sizeof *registry);
    *registry = (struct registry){.cluster = cluster,
                                  .db = cluster_db(cluster),
                                  .wills = *wills,
                                  .subscriber.on_change = on_change,
                                  .watcher.on_members = on_members};
    mnesia_subscribe(registry->db, TABLE_MQTT_SESSIONS, &registry->subscriber);
    cluster_watch(cluster, &registry->watcher);
    return registry;
}

void registry_free(struct registry *registry)
{
    cluster_unwatch(&registry->watcher);
    mnesia_unsubscribe(&registry->subscriber);
    size_t position = 0;
    for (struct claim *claim; (claim = idmap_next(&registry->claims, &position));)
        claim_free(claim);
    position = 0;
    for (struct chore *chore; (chore = map_next(&registry->chores, &position));)
        chore_free(chore);
    idmap_deinit(&registry->claims);
    map_deinit(&registry->chores);
    free(registry);
}
