/* A record's key is the scoped routing key. Its value:  version u8 | properties longstr | body
 *
 * The index is a tree: a root, a node for each virtual host, and below that one for each word of a key. */
#include "broker/mqtt/retained.h"

#include "broker/mqtt/mapping.h"
#include "broker/store/tables.h"
#include "common/map.h"

enum {
    RECORD_VERSION = 1,
    RECORD_COST_BYTES = 256,
    WORD_COST_BYTES = 128,
    RETAINER_PENDING_BYTES = 512 << 10,
    NODE_PENDING_BYTES = 8 << 20,
    SWEEP_INTERVAL_MS = 1000,
    SWEEP_MAX_RECORDS = 4096,
};

struct retained_node {
    struct retained_node *parent;
    struct map by_word;
    struct list children, link;
    struct slice key; /* Of its record. Empty if it has none. */
    uint32_t walks;   /* That stand here. */
    uint8_t word_bytes;
    uint8_t word[];
};

struct retained {
    struct loop *loop;
    struct mnesia *db;
    struct mnesia_subscriber subscriber;
    struct retained_node *root;
    uint64_t max_bytes, used_bytes;
    uint64_t pending_bytes, promised_bytes; /* Of this node's changes, and what they will add to `used_bytes`. */
    uint64_t next_sweep_ms;
    struct list unheard; /* Changes that have no retainer. */
};

struct change {
    struct retained *retained;
    struct retainer *retainer;
    struct list link;
    struct mnesia_call call;
    uint64_t token, bytes, growth;
};

static struct retained_node *node_new(struct retained_node *parent, struct slice word)
{
    struct retained_node *node = xcalloc(1, sizeof *node + word.size);
    node->parent = parent;
    node->word_bytes = (uint8_t)word.size;
    memcpy(node->word, word.data, word.size);
    list_init(&node->children);
    if (parent) {
        map_put(&parent->by_word, slice_of(node->word, word.size), node);
        list_push(&parent->children, &node->link);
    }
    return node;
}

static struct retained_node *descend(struct retained_node *parent, struct slice word)
{
    struct retained_node *child = map_get(&parent->by_word, word);
    return child ? child : node_new(parent, word);
}

static void prune(struct retained_node *node)
{
    while (node->parent && !node->key.size && !node->walks && list_empty(&node->children)) {
        struct retained_node *parent = node->parent;
        map_remove(&parent->by_word, slice_of(node->word, node->word_bytes));
        list_remove(&node->link);
        map_deinit(&node->by_word);
        free(node);
        node = parent;
    }
}

static uint64_t cost_of(struct slice key, size_t value_bytes)
{
    uint64_t cost = RECORD_COST_BYTES + WORD_COST_BYTES + key.size + value_bytes;
    for (size_t i = 0; i < key.size; i++)
        cost += key.data[i] == '.' ? WORD_COST_BYTES : 0;
    return cost;
}

static uint64_t cost_of_record(const struct mnesia_record *record)
{
    return record ? cost_of(record->key, record->value.size) : 0;
}

static void on_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    struct retained *retained = CONTAINER_OF(subscriber, struct retained, subscriber);
    retained->used_bytes += cost_of_record(after) - cost_of_record(before);
    if (before && after)
        return;
    struct cursor c = cursor_over(after ? after->key : before->key);
    struct retained_node *node = descend(retained->root, cursor_shortstr(&c));
    for (struct key_words words = key_words_of(cursor_rest(&c)); words.more;)
        node = descend(node, key_next_word(&words));
    slice_free(node->key);
    node->key = after ? slice_copy(after->key) : (struct slice){0};
    prune(node);
}

static bool decode(const struct mnesia_record *record, struct message *out)
{
    struct cursor key = cursor_over(record->key), value = cursor_over(record->value);
    cursor_shortstr(&key);
    bool known = cursor_u8(&value) == RECORD_VERSION;
    *out = (struct message){.routing_key = cursor_rest(&key), .properties = cursor_longstr(&value)};
    out->body = cursor_rest(&value);
    return known && cursor_ok(&value);
}

static bool expired(const struct retained *retained, const struct message *message)
{
    return mapping_deadline_ms(message->properties) <= loop_wall_ms(retained->loop);
}

/* Changes */

/* Expired messages are never shown, and are removed only when their room is wanted. */
static void sweep(struct retained *retained)
{
    if (loop_now_ms(retained->loop) < retained->next_sweep_ms)
        return;
    retained->next_sweep_ms = loop_now_ms(retained->loop) + SWEEP_INTERVAL_MS;
    size_t position = 0, count = 0;
    struct message message;
    for (const struct mnesia_record *record;
         count < SWEEP_MAX_RECORDS && (record = mnesia_next(retained->db, TABLE_MQTT_RETAINED, &position));) {
        if (!decode(record, &message) || !expired(retained, &message))
            continue;
        struct mnesia_txn *txn = mnesia_txn_new();
        mnesia_guard_version(txn, TABLE_MQTT_RETAINED, record->key, record->version);
        mnesia_delete(txn, TABLE_MQTT_RETAINED, record->key);
        mnesia_submit(retained->db, txn, MNESIA_WAIT_HERE, NULL);
        count++;
    }
}

static size_t value_bytes(const struct publication *message)
{
    return sizeof(uint8_t) + sizeof(uint32_t) + message->properties.size + message->body.size;
}

static uint64_t growth_by(const struct retained *retained, struct slice key, const struct publication *message)
{
    uint64_t cost = message->body.size ? cost_of(key, value_bytes(message)) : 0;
    return cost - min_u64(cost, cost_of_record(mnesia_get(retained->db, TABLE_MQTT_RETAINED, key)));
}

bool retained_has_room(struct retained *retained, struct slice vhost, const struct publication *message)
{
    struct scoped_key room;
    if (message->body.size && message->properties.size + message->body.size > RETAINED_MAX_MESSAGE_BYTES)
        return false;
    uint64_t growth = growth_by(retained, scoped_key(&room, vhost, message->routing_key), message);
    if (!growth || retained->used_bytes + retained->promised_bytes + growth <= retained->max_bytes)
        return true;
    sweep(retained);
    return false;
}

static void on_stored(struct mnesia_call *call, enum mnesia_result result)
{
    struct change *change = CONTAINER_OF(call, struct change, call);
    change->retained->pending_bytes -= change->bytes;
    change->retained->promised_bytes -= change->growth;
    list_remove(&change->link);
    if (change->retainer) {
        change->retainer->pending_bytes -= change->bytes;
        change->retainer->done(change->retainer, change->token, result == MNESIA_OK);
    }
    free(change);
}

void retained_put(struct retained *retained, struct slice vhost, const struct publication *message,
                  struct retainer *retainer, uint64_t token)
{
    struct scoped_key room;
    struct slice key = scoped_key(&room, vhost, message->routing_key);
    struct mnesia_txn *txn = mnesia_txn_new();
    if (message->body.size) {
        struct buf value = {0};
        buf_u8(&value, RECORD_VERSION);
        buf_longstr(&value, message->properties);
        buf_put(&value, message->body);
        mnesia_put(txn, TABLE_MQTT_RETAINED, key, buf_slice(&value),
                   &(struct mnesia_ties){.parents = {{TABLE_VHOSTS, vhost}}});
        buf_deinit(&value);
    } else {
        mnesia_delete(txn, TABLE_MQTT_RETAINED, key);
    }
    struct change *change = xmalloc(sizeof *change);
    *change = (struct change){.retained = retained,
                              .retainer = retainer,
                              .call.done = on_stored,
                              .token = token,
                              .bytes = cost_of(key, value_bytes(message)),
                              .growth = growth_by(retained, key, message)};
    retained->pending_bytes += change->bytes;
    retained->promised_bytes += change->growth;
    list_push(retainer ? &retainer->changes : &retained->unheard, &change->link);
    if (retainer)
        retainer->pending_bytes += change->bytes;
    mnesia_submit(retained->db, txn, MNESIA_WAIT_EVERYWHERE, &change->call);
}

void retained_catch_up(struct retained *retained, struct mnesia_call *call)
{
    mnesia_submit(retained->db, mnesia_txn_new(), MNESIA_WAIT_HERE, call);
}

bool retainer_must_wait(const struct retainer *retainer, const struct retained *retained)
{
    return retainer->pending_bytes > (retained->pending_bytes > NODE_PENDING_BYTES ? 0 : RETAINER_PENDING_BYTES);
}

void retainer_deinit(struct retainer *retainer)
{
    for (struct list *link; (link = list_pop(&retainer->changes));) {
        struct change *change = CONTAINER_OF(link, struct change, link);
        change->retainer = NULL;
        list_push(&change->retained->unheard, link);
    }
}

/* Walks */

static void move_to(struct retained_walk *walk, struct retained_node *node)
{
    struct retained_node *left = walk->next;
    walk->next = node;
    if (node)
        node->walks++;
    if (left) {
        left->walks--;
        prune(left);
    }
}

void retained_walk_start(struct retained *retained, struct retained_walk *walk, struct slice vhost)
{
    move_to(walk, map_get(&retained->root->by_word, vhost));
}

void retained_walk_end(struct retained_walk *walk)
{
    move_to(walk, NULL);
}

/* The pattern's word for the node's children. False if the pattern has ended. */
static bool word_below(const struct retained_node *node, struct slice pattern, struct slice *word)
{
    struct key_words words = key_words_of(pattern);
    for (; node->parent; node = node->parent) {
        if (!words.more)
            return false;
        *word = key_next_word(&words);
        if (slice_equal(*word, SLICE("#")))
            break;
    }
    return true;
}

/* The next child that fits the pattern, after `previous` or from the start. */
static struct retained_node *next_child(struct retained_node *parent, const struct retained_node *previous,
                                        struct slice pattern)
{
    struct slice word = {0};
    if (!parent->parent || !word_below(parent, pattern, &word))
        return NULL;
    if (!slice_equal(word, SLICE("*")) && !slice_equal(word, SLICE("#")))
        return previous ? NULL : map_get(&parent->by_word, word);
    struct list *link = previous ? previous->link.next : parent->children.next;
    return link == &parent->children ? NULL : CONTAINER_OF(link, struct retained_node, link);
}

bool retained_walk_step(struct retained *retained, struct retained_walk *walk, struct slice pattern,
                        struct message *out)
{
    struct retained_node *node = walk->next;
    const struct mnesia_record *record =
        node->key.size ? mnesia_get(retained->db, TABLE_MQTT_RETAINED, node->key) : NULL;
    struct retained_node *next = next_child(node, NULL, pattern);
    for (; !next && node->parent; node = node->parent)
        next = next_child(node->parent, node, pattern);
    move_to(walk, next);
    return record && decode(record, out) && topic_matches(pattern, out->routing_key) &&
           !topic_hidden_from(pattern, out->routing_key) && !expired(retained, out);
}

struct retained *retained_new(struct loop *loop, struct mnesia *db, uint64_t max_bytes)
{
    struct retained *retained = xmalloc(sizeof *retained);
    *retained = (struct retained){.loop = loop,
                                  .db = db,
                                  .subscriber.on_change = on_change,
                                  .root = node_new(NULL, SLICE("")),
                                  .max_bytes = max_bytes};
    list_init(&retained->unheard);
    mnesia_subscribe(db, TABLE_MQTT_RETAINED, &retained->subscriber);
    return retained;
}

void retained_free(struct retained *retained)
{
    for (struct list *link; (link = list_pop(&retained->unheard));) {
        struct change *change = CONTAINER_OF(link, struct change, link);
        mnesia_abandon(&change->call);
        free(change);
    }
    size_t position = 0;
    for (const struct mnesia_record *record; (record = mnesia_next(retained->db, TABLE_MQTT_RETAINED, &position));)
        on_change(&retained->subscriber, record, NULL);
    mnesia_unsubscribe(&retained->subscriber);
    map_deinit(&retained->root->by_word);
    free(retained->root);
    free(retained);
}
