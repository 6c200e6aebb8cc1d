/* The router over real tables, compared with a naive model. The queues are stand-ins that have only a name. */
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/queue/handle.h"
#include "broker/routing/binding.h"
#include "broker/routing/exchange.h"
#include "broker/routing/policy.h"
#include "broker/routing/vhost.h"
#include "broker/store/tables.h"
#include "mnesia-lite/replica.h"
#include "tests/support/suite.h"

#include <unistd.h>

enum { QUEUES = 12, EXCHANGES = 8, MAX_BINDINGS = 48, MAX_WORDS = 5, HEADERS = 3, ABSENT = 0, VOID = 3 };

#define VHOST SLICE("/")

struct handle {
    uint64_t mark;
};

struct queues {
    struct handle handles[QUEUES];
    unsigned policy_changes;
};

struct handle *queues_find(struct queues *queues, UNUSED struct slice vhost, struct slice name)
{
    bool known = name.size == 1 && name.data[0] >= 'a' && name.data[0] < 'a' + QUEUES;
    return known ? (struct handle *)&queues->handles[name.data[0] - 'a'] : NULL;
}

struct handle *queues_find_delays(UNUSED const struct queues *queues, UNUSED struct slice vhost,
                                  UNUSED struct slice exchange)
{
    return NULL;
}

uint64_t *handle_route_mark(struct handle *handle)
{
    return &handle->mark;
}

void queues_policies_changed(struct queues *queues)
{
    queues->policy_changes++;
}

struct bench {
    char dir[32], path[64];
    struct log log;
    struct loop *loop;
    struct mnesia *db;
    struct router *router;
    struct queues queues;
    struct mnesia_call call;
    enum mnesia_result result;
};

static struct slice letter(unsigned index)
{
    return slice_of(&"abcdefghijklmnop"[index], 1);
}

static void on_done(struct mnesia_call *call, enum mnesia_result result)
{
    CONTAINER_OF(call, struct bench, call)->result = result;
}

static enum mnesia_result submit(struct bench *b, struct mnesia_txn *txn)
{
    b->call.done = on_done;
    mnesia_submit(b->db, txn, MNESIA_WAIT_HERE, &b->call);
    while (b->call.pending)
        loop_pass(b->loop, 10);
    return b->result;
}

static void commit(struct bench *b, struct mnesia_txn *txn)
{
    ck_assert_int_eq(submit(b, txn), MNESIA_OK);
}

static size_t keep_seats(UNUSED void *owner, UNUSED struct replica_wish wishes[REPLICA_MAX_SEATS])
{
    return 0;
}

static void start_router(struct bench *b)
{
    b->queues = (struct queues){0};
    b->router = router_new(b->db, &b->log);
    router_attach(b->router, &b->queues);
}

static void add_vhost(struct bench *b)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    struct error error;
    ck_assert(vhost_put(b->router, VHOST, NULL, txn, &error));
    for (unsigned i = 0; i < QUEUES; i++) {
        struct scoped_key room;
        mnesia_put(txn, TABLE_QUEUES, scoped_key(&room, VHOST, letter(i)), SLICE(""), NULL);
    }
    commit(b, txn);
}

static void delete_vhost(struct bench *b)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    vhost_delete(VHOST, txn);
    commit(b, txn);
}

static void bench_open(struct bench *b)
{
    *b = (struct bench){
        .dir = "/tmp/warren-router-XXXXXX", .log = {stderr, .level = LOG_LEVEL_NONE}, .loop = loop_new()};
    ck_assert_ptr_nonnull(mkdtemp(b->dir));
    (void)snprintf(b->path, sizeof b->path, "%s/tables", b->dir);
    struct error error;
    struct replica_options options = {b->loop, &b->log, b->path, .node = 1, .incarnation = 1, .hooks.plan = keep_seats};
    b->db = replica_open(&options, &error);
    ck_assert_msg(b->db, "%s", error.text);
    replica_found(b->db);
    start_router(b);
    add_vhost(b);
}

static void bench_close(struct bench *b)
{
    router_free(b->router);
    replica_close(b->db);
    loop_free(b->loop);
    unlink(b->path);
    rmdir(b->dir);
}

struct key {
    unsigned count;
    char words[MAX_WORDS]; /* A space stands for the empty word. */
};

/* Headers "p", "q" and "x-r": each is ABSENT, 1, 2 or VOID. */
struct headers {
    unsigned values[HEADERS];
};

enum type { DIRECT, FANOUT, TOPIC, BY_HEADERS, TYPES };

struct model_binding {
    unsigned source, destination, mode;
    bool to_exchange;
    struct key key;
    struct headers conditions;
};

struct model {
    unsigned random;
    enum type types[EXCHANGES];
    unsigned alternates[EXCHANGES]; /* EXCHANGES or more is none. */
    struct model_binding bindings[MAX_BINDINGS];
    unsigned count;
};

struct model_message {
    struct key keys[3]; /* The routing key, a CC and a BCC. */
    unsigned key_count;
    struct headers headers;
};

static unsigned pick(struct model *m, unsigned choices)
{
    return ((unsigned)rand_r(&m->random) >> 8) % choices;
}

static struct key random_key(struct model *m, const char *alphabet)
{
    struct key key = {.count = pick(m, pick(m, 2) ? 3 : MAX_WORDS + 1)};
    for (unsigned i = 0; i < key.count; i++)
        key.words[i] = alphabet[pick(m, (unsigned)strlen(alphabet))];
    return key.count == 1 && key.words[0] == ' ' ? (struct key){0} : key;
}

static struct headers random_headers(struct model *m)
{
    struct headers headers;
    for (unsigned i = 0; i < HEADERS; i++)
        headers.values[i] = pick(m, 3) ? pick(m, VOID + 1) : ABSENT;
    return headers;
}

static struct slice spell(const struct key *key, char room[2 * MAX_WORDS])
{
    size_t size = 0;
    for (unsigned i = 0; i < key->count; i++) {
        if (i)
            room[size++] = '.';
        if (key->words[i] != ' ')
            room[size++] = key->words[i];
    }
    return slice_of(room, size);
}

static void put_headers(struct buf *table, const struct headers *headers)
{
    const struct slice names[HEADERS] = {SLICE("p"), SLICE("q"), SLICE("x-r")};
    for (unsigned i = 0; i < HEADERS; i++) {
        if (headers->values[i] == 1)
            table_put_integer(table, names[i], 1);
        else if (headers->values[i] == 2)
            table_put_text(table, names[i], SLICE("two"));
        else if (headers->values[i] == VOID)
            table_put(table, names[i], (struct field){.type = 'V'});
    }
}

static bool topic_matches(const struct key *pattern, unsigned p, const struct key *key, unsigned k)
{
    if (p == pattern->count)
        return k == key->count;
    if (pattern->words[p] == '#')
        return topic_matches(pattern, p + 1, key, k) || (k < key->count && topic_matches(pattern, p, key, k + 1));
    return k < key->count && (pattern->words[p] == '*' || pattern->words[p] == key->words[k]) &&
           topic_matches(pattern, p + 1, key, k + 1);
}

static bool headers_match(const struct model_binding *binding, const struct headers *headers)
{
    unsigned asked = 0;
    unsigned met = 0;
    for (unsigned i = 0; i < (binding->mode & 2 ? HEADERS : HEADERS - 1); i++) {
        unsigned wanted = binding->conditions.values[i];
        asked += wanted != ABSENT;
        met += wanted != ABSENT && (wanted == VOID ? headers->values[i] != ABSENT : headers->values[i] == wanted);
    }
    return binding->mode & 1 ? met > 0 : met == asked;
}

static bool same_key(const struct key *a, const struct key *b)
{
    return a->count == b->count && !memcmp(a->words, b->words, a->count);
}

static bool binding_matches(enum type type, const struct model_binding *binding, const struct model_message *message)
{
    bool matches = type == FANOUT || (type == BY_HEADERS && headers_match(binding, &message->headers));
    for (unsigned i = 0; i < message->key_count; i++)
        matches |= (type == DIRECT && same_key(&binding->key, &message->keys[i])) ||
                   (type == TOPIC && topic_matches(&binding->key, 0, &message->keys[i], 0));
    return matches;
}

/* A bit for each queue. */
static unsigned model_route(const struct model *m, unsigned exchange, const struct model_message *message,
                            unsigned *seen)
{
    if (exchange >= EXCHANGES || *seen & 1U << exchange)
        return 0;
    *seen |= 1U << exchange;
    unsigned queues = 0;
    bool matched = false;
    for (const struct model_binding *b = m->bindings; b < m->bindings + m->count; b++) {
        if (b->source != exchange || !binding_matches(m->types[exchange], b, message))
            continue;
        matched = true;
        queues |= b->to_exchange ? model_route(m, b->destination, message, seen) : 1U << b->destination;
    }
    return matched ? queues : model_route(m, m->alternates[exchange], message, seen);
}

static unsigned real_route(struct bench *b, unsigned exchange, const struct model_message *sent)
{
    char room[2 * MAX_WORDS];
    struct buf arrays[2] = {0};
    for (unsigned i = 1; i < sent->key_count; i++)
        array_put(&arrays[i - 1], (struct field){'S', spell(&sent->keys[i], room)});
    struct buf headers = {0};
    put_headers(&headers, &sent->headers);
    if (arrays[0].size)
        table_put(&headers, SLICE("CC"), (struct field){'A', buf_slice(&arrays[0])});
    struct buf wire = {0};
    properties_encode(
        &(struct properties){.present = headers.size ? PROPERTY_HEADERS : 0, .headers = buf_slice(&headers)}, &wire);
    struct message message = {letter(exchange), spell(&sent->keys[0], room), buf_slice(&wire),
                              .blind_keys = buf_slice(&arrays[1])};
    struct handle *const *targets;
    size_t count = router_route_by_name(b->router, VHOST, &message, &targets);
    unsigned queues = 0;
    for (size_t i = 0; i < count; i++)
        queues += 1U << (targets[i] - b->queues.handles); /* A queue that is named twice spoils the sum. */
    buf_deinit(&arrays[0]);
    buf_deinit(&arrays[1]);
    buf_deinit(&headers);
    buf_deinit(&wire);
    return queues;
}

static void declare_exchanges(struct bench *b, struct model *m)
{
    const char *const names[TYPES] = {"direct", "fanout", "topic", "headers"};
    struct mnesia_txn *txn = mnesia_txn_new();
    for (unsigned i = 0; i < EXCHANGES; i++) {
        m->types[i] = pick(m, 2) ? TOPIC : pick(m, TYPES);
        m->alternates[i] = pick(m, 2 * EXCHANGES);
        struct buf arguments = {0};
        table_put_text(&arguments, SLICE("alternate-exchange"), letter(m->alternates[i]));
        exchange_create(&(struct exchange_spec){VHOST, letter(i), slice_from(names[m->types[i]]), buf_slice(&arguments),
                                                .durable = true},
                        (struct mnesia_ref){0}, txn);
        buf_deinit(&arguments);
    }
    commit(b, txn);
}

static void change_binding(const struct model_binding *binding,
                           void (*change)(const struct binding_spec *spec, struct mnesia_txn *txn),
                           struct mnesia_txn *txn)
{
    const char *const modes[] = {"all", "any", "all-with-x", "any-with-x"};
    char room[2 * MAX_WORDS];
    struct buf arguments = {0};
    table_put_text(&arguments, SLICE("x-match"), slice_from(modes[binding->mode]));
    put_headers(&arguments, &binding->conditions);
    change(&(struct binding_spec){VHOST, letter(binding->source), letter(binding->destination),
                                  spell(&binding->key, room), buf_slice(&arguments), binding->to_exchange},
           txn);
    buf_deinit(&arguments);
}

static void add_binding(struct model *m, struct mnesia_txn *txn)
{
    struct model_binding binding = {.source = pick(m, EXCHANGES), .mode = pick(m, 4), .to_exchange = !pick(m, 5)};
    binding.destination = pick(m, binding.to_exchange ? EXCHANGES : QUEUES);
    binding.key = random_key(m, "ab*##* ");
    binding.conditions = random_headers(m);
    for (const struct model_binding *b = m->bindings; b < m->bindings + m->count; b++)
        if (b->source == binding.source && b->destination == binding.destination && same_key(&b->key, &binding.key))
            return;
    m->bindings[m->count++] = binding;
    change_binding(&binding, binding_create, txn);
}

static void churn(struct bench *b, struct model *m)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    for (unsigned wanted = pick(m, m->count + 1); m->count > wanted;) {
        struct model_binding *victim = &m->bindings[pick(m, m->count)];
        change_binding(victim, binding_delete, txn);
        *victim = m->bindings[--m->count];
    }
    for (unsigned tries = pick(m, MAX_BINDINGS); tries && m->count < MAX_BINDINGS; tries--)
        add_binding(m, txn);
    commit(b, txn);
}

/* Returns how many of the messages reached a queue. */
static unsigned compare(struct bench *b, struct model *m, unsigned seed)
{
    unsigned routed = 0;
    for (int i = 0; i < 300; i++) {
        struct model_message message = {.key_count = pick(m, 2) ? 1 : 1 + pick(m, 3)};
        message.headers = random_headers(m);
        for (unsigned k = 0; k < message.key_count; k++)
            message.keys[k] = random_key(m, "aabb *");
        unsigned exchange = pick(m, EXCHANGES);
        unsigned seen = 0;
        unsigned expected = model_route(m, exchange, &message, &seen);
        if (real_route(b, exchange, &message) != expected)
            ck_abort_msg("seed %u: the router and the model disagree", seed);
        routed += expected != 0;
    }
    return routed;
}

START_TEST(routes_agree_with_a_naive_model)
{
    struct bench b;
    bench_open(&b);
    unsigned routed = 0;
    for (unsigned seed = 1; seed <= 25; seed++) {
        struct model m = {.random = seed};
        declare_exchanges(&b, &m);
        for (int round = 0; round < 8; round++) {
            churn(&b, &m);
            routed += compare(&b, &m, seed);
        }
        router_free(b.router);
        start_router(&b);
        compare(&b, &m, seed);
        delete_vhost(&b);
        ck_assert_ptr_null(binding_next(b.router, &(size_t){0}));
        ck_assert_ptr_null(exchange_next(b.router, &(size_t){0}));
        add_vhost(&b);
    }
    ck_assert_uint_gt(routed, 10000);
    bench_close(&b);
}
END_TEST

static void set_policy(struct bench *b, const char *name, const char *pattern, const char *apply_to, int priority)
{
    json_t *definition = json_pack("{s:i}", "max-length", priority);
    struct policy_spec spec = {VHOST,    slice_from(name), slice_from(pattern), slice_from(apply_to),
                               priority, definition};
    struct mnesia_txn *txn = mnesia_txn_new();
    struct error error;
    ck_assert(policy_put(POLICY_USER, &spec, txn, &error));
    commit(b, txn);
    json_decref(definition);
}

static bool named(const struct policy_spec *policy, const char *name)
{
    return policy && slice_equal(policy->name, slice_from(name));
}

START_TEST(strongest_matching_policy_applies)
{
    struct bench b;
    bench_open(&b);
    set_policy(&b, "later", "", "all", 1);
    set_policy(&b, "first", "job", "queues", 1);
    set_policy(&b, "quorum", "", "quorum_queues", 5);
    ck_assert_uint_ge(b.queues.policy_changes, 3);
    ck_assert(named(policy_of_queue(b.router, POLICY_USER, VHOST, SLICE("my.jobs"), QUEUE_CLASSIC), "first"));
    ck_assert(named(policy_of_queue(b.router, POLICY_USER, VHOST, SLICE("my.jobs"), QUEUE_QUORUM), "quorum"));
    ck_assert(named(policy_of_exchange(b.router, VHOST, SLICE("my.jobs")), "later"));
    ck_assert_ptr_null(policy_of_queue(b.router, POLICY_OPERATOR, VHOST, SLICE("my.jobs"), QUEUE_CLASSIC));
    ck_assert_ptr_null(policy_of_queue(b.router, POLICY_USER, SLICE("other"), SLICE("my.jobs"), QUEUE_CLASSIC));

    set_policy(&b, "later", "", "all", 9);
    struct queue_policy found = router_find_policy(b.router, VHOST, SLICE("my.jobs"), QUEUE_QUORUM);
    ck_assert_int_eq(json_integer_value(json_object_get(found.user, "max-length")), 9);
    delete_vhost(&b);
    ck_assert_ptr_null(policy_next(b.router, POLICY_USER, &(size_t){0}));
    bench_close(&b);
}
END_TEST

START_TEST(concurrent_vhost_changes_lose_no_update)
{
    struct bench b;
    bench_open(&b);
    struct error error;
    json_t *limits = json_pack("{s:i}", "max-queues", 3);
    json_t *metadata = json_pack("{s:s}", "description", "main");
    struct mnesia_txn *txns[] = {mnesia_txn_new(), mnesia_txn_new(), mnesia_txn_new()};
    ck_assert(vhost_set_limits(b.router, VHOST, limits, txns[0], &error));
    ck_assert(vhost_put(b.router, VHOST, metadata, txns[1], &error));
    commit(&b, txns[0]);
    ck_assert_int_eq(submit(&b, txns[1]), MNESIA_CONFLICT);
    ck_assert(!vhost_set_limits(b.router, VHOST, metadata, txns[2], &error));
    ck_assert(vhost_put(b.router, VHOST, metadata, txns[2], &error));
    commit(&b, txns[2]);
    const struct vhost *vhost = vhost_find(b.router, VHOST);
    ck_assert(vhost->max_queues == 3 && vhost->max_connections < 0 && json_equal(vhost->metadata, metadata));
    json_decref(limits);
    json_decref(metadata);
    bench_close(&b);
}
END_TEST

START_TEST(record_of_a_newer_version_is_left_alone)
{
    struct bench b;
    bench_open(&b);
    struct scoped_key room;
    struct slice key = scoped_key(&room, VHOST, SLICE("future"));
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_put(txn, TABLE_EXCHANGES, key, SLICE("\2\1\6direct"), NULL);
    commit(&b, txn);
    ck_assert_ptr_null(exchange_find(b.router, VHOST, SLICE("future")));
    ck_assert_ptr_nonnull(mnesia_get(b.db, TABLE_EXCHANGES, key));
    bench_close(&b);
}
END_TEST

START_TEST(alias_of_a_type_is_stored_as_older_nodes_know_it)
{
    struct bench b;
    bench_open(&b);
    struct scoped_key room;
    struct mnesia_txn *txn = mnesia_txn_new();
    exchange_create(
        &(struct exchange_spec){VHOST, SLICE("up"), SLICE("x-federation-upstream"), SLICE(""), .durable = true},
        (struct mnesia_ref){0}, txn);
    commit(&b, txn);
    const struct mnesia_record *record = mnesia_get(b.db, TABLE_EXCHANGES, scoped_key(&room, VHOST, SLICE("up")));
    ck_assert(slice_equal(record->value, SLICE("\1\1\6fanout")));
    bench_close(&b);
}
END_TEST

SUITE("router", routes_agree_with_a_naive_model, strongest_matching_policy_applies,
      concurrent_vhost_changes_lose_no_update, record_of_a_newer_version_is_left_alone,
      alias_of_a_type_is_stored_as_older_nodes_know_it)
