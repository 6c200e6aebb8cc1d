#include "tests/support/cluster_fixture.h"

#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATIENCE_MS = 20000, NAP_US = 200, OPEN_DIRECTORIES = 8 };

struct pipe_end {
    struct pipe *pipe;
    struct stream *stream;
    struct pipe_end *other;
};

/* One relayed connection. */
struct pipe {
    struct list item;
    struct bed_node *from, *to; /* `from` is NULL if no node dialled. */
    struct pipe_end ends[2];
    bool ended;
};

static bool is_cut(const struct pipe *pipe)
{
    return pipe->from && pipe->from->cut_from[pipe->to - pipe->to->bed->nodes];
}

static size_t relay_data(void *owner, struct slice data)
{
    struct pipe_end *end = owner;
    if (is_cut(end->pipe)) {
        stream_pause(end->stream);
        return 0;
    }
    if (!end->other->stream)
        return data.size;
    buf_put(stream_output(end->other->stream), data);
    if (stream_congested(end->other->stream))
        stream_wait(end->stream);
    return data.size;
}

static void relay_drain(void *owner)
{
    struct pipe_end *end = owner;
    if (end->other->stream)
        stream_resume(end->other->stream);
}

static void close_pipe(struct pipe *pipe)
{
    for (size_t i = 0; i < COUNT_OF(pipe->ends); i++)
        if (pipe->ends[i].stream)
            stream_finish(pipe->ends[i].stream);
    list_remove(&pipe->item);
    free(pipe);
}

static void relay_end(void *owner, UNUSED const char *why)
{
    struct pipe_end *end = owner;
    stream_close(end->stream);
    end->stream = NULL;
    end->pipe->ended = true;
    if (!is_cut(end->pipe))
        close_pipe(end->pipe);
}

static void relay_accept(void *owner, struct stream *stream)
{
    static const struct stream_ops ops = {.on_data = relay_data, .on_drain = relay_drain, .on_end = relay_end};
    struct bed_node *node = owner;
    struct pipe *pipe = xmalloc(sizeof *pipe);
    struct stream *onward = stream_connect(node->bed->net, node->bind, node->address.port);
    *pipe = (struct pipe){
        .from = node->bed->stepped, .to = node, .ends = {{pipe, stream, &pipe->ends[1]}, {pipe, onward, pipe->ends}}};
    list_push(&node->bed->pipes, &pipe->item);
    for (size_t i = 0; i < COUNT_OF(pipe->ends); i++)
        stream_start(pipe->ends[i].stream, NULL, &ops, &pipe->ends[i]);
}

static void open_relay(struct bed_node *node)
{
    struct error error;
    node->relay = listener_new(node->bed->net, node->address.host, node->address.port, relay_accept, node, &error);
    ck_assert_msg(node->relay, "%s", error.text);
    node->address.port = node->config.port = listener_port(node->relay);
}

static void close_relay(struct bed_node *node)
{
    listener_free(node->relay);
    node->relay = NULL;
}

struct bed *bed_new(void)
{
    struct bed *bed = xcalloc(1, sizeof *bed);
    bed->log = (struct log){stderr, .level = getenv("BED_LOG") ? LOG_LEVEL_DEBUG : LOG_LEVEL_NONE};
    (void)snprintf(bed->dir, sizeof bed->dir, "/tmp/warren-bed-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(bed->dir));
    bed->loop = loop_new();
    bed->net = net_new(bed->loop);
    list_init(&bed->pipes);
    return bed;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind, UNUSED struct FTW *walk)
{
    return remove(path);
}

static void remove_tree(const char *path)
{
    ck_assert_int_eq(nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS), 0);
}

void bed_free(struct bed *bed)
{
    for (size_t i = 0; i < bed->count; i++)
        if (bed->nodes[i].cluster)
            bed_kill(&bed->nodes[i]);
    for (struct list *item; (item = list_pop(&bed->pipes));)
        close_pipe(CONTAINER_OF(item, struct pipe, item));
    net_free(bed->net);
    loop_free(bed->loop);
    remove_tree(bed->dir);
    free(bed);
}

/* The process id in the addresses keeps tests that run at once off each other's ports. */
void bed_move(struct bed_node *node)
{
    uint8_t high = (uint8_t)(getpid() >> 8 | 1), low = (uint8_t)getpid();
    struct bed *bed = node->bed;
    (void)snprintf(node->address.host, sizeof node->address.host, "127.%u.%u.%u", high, low, (uint8_t)++bed->addresses);
    (void)snprintf(node->bind, sizeof node->bind, "127.%u.%u.%u", high, low, (uint8_t)++bed->addresses);
    (void)snprintf(node->name, sizeof node->name, "n%td@%.15s", node - bed->nodes, node->address.host);
    node->address.port = 0;
    open_relay(node);
    close_relay(node);
}

void bed_wipe(struct bed_node *node)
{
    remove_tree(node->dir);
    ck_assert_int_eq(mkdir(node->dir, S_IRWXU), 0);
}

static void count_session_lost(struct cluster_watcher *watcher)
{
    CONTAINER_OF(watcher, struct bed_node, watcher)->sessions_lost++;
}

static void count_blank(struct cluster_watcher *watcher)
{
    CONTAINER_OF(watcher, struct bed_node, watcher)->blanks++;
}

struct bed_node *bed_add(struct bed *bed)
{
    ck_assert_uint_lt(bed->count, BED_MAX_NODES);
    struct bed_node *node = &bed->nodes[bed->count];
    (void)snprintf(node->dir, sizeof node->dir, "%.64s/%zu", bed->dir, bed->count++);
    ck_assert_int_eq(mkdir(node->dir, S_IRWXU), 0);
    node->bed = bed;
    node->watcher = (struct cluster_watcher){.on_session_lost = count_session_lost, .on_blank = count_blank};
    node->config = (struct cluster_config){.log = &bed->log,
                                           .data_dir = node->dir,
                                           .name = node->name,
                                           .bind = node->bind,
                                           .key = {"the bed's key"},
                                           .silence_ms = BED_SILENCE_MS};
    bed_move(node);
    return node;
}

static void free_loop(struct bed_node *node)
{
    net_free(node->config.net);
    loop_free(node->config.loop);
}

bool bed_try_start(struct bed_node *node, struct error *error)
{
    node->config.loop = loop_new();
    node->config.net = net_new(node->config.loop);
    node->cluster = cluster_open(&node->config, error);
    if (!node->cluster) {
        free_loop(node);
        return false;
    }
    open_relay(node);
    cluster_watch(node->cluster, &node->watcher);
    if (node->on_open)
        node->on_open(node);
    return true;
}

void bed_start(struct bed_node *node)
{
    struct error error;
    ck_assert_msg(bed_try_start(node, &error), "%s", error.text);
}

void bed_kill(struct bed_node *node)
{
    if (node->on_close)
        node->on_close(node);
    close_relay(node);
    cluster_free(node->cluster);
    free_loop(node);
    node->cluster = NULL;
    node->paused = false;
}

void bed_stop(struct bed_node *node)
{
    struct bed_outcome outcome;
    cluster_stop(node->cluster, bed_expect(&outcome));
    ck_assert_str_eq(bed_await(node->bed, &outcome), "");
    bed_kill(node);
}

struct bed_node *bed_cluster(struct bed *bed, const char *types)
{
    struct bed_node *first = &bed->nodes[bed->count];
    for (size_t i = 0; types[i]; i++) {
        struct bed_node *node = bed_add(bed);
        bed_start(node);
        BED_UNTIL(bed, cluster_ready(node->cluster));
        if (i > 0)
            bed_join(node, first, types[i] == 'r');
    }
    bed_settle(bed);
    return first;
}

void bed_cut(struct bed_node *one, struct bed_node *other)
{
    one->cut_from[other - one->bed->nodes] = other->cut_from[one - one->bed->nodes] = one != other;
}

void bed_isolate(struct bed_node *node)
{
    for (size_t i = 0; i < node->bed->count; i++)
        bed_cut(node, &node->bed->nodes[i]);
}

void bed_heal(struct bed *bed)
{
    for (size_t i = 0; i < bed->count; i++)
        memset(bed->nodes[i].cut_from, 0, sizeof bed->nodes[i].cut_from);
    struct list pipes;
    list_init(&pipes);
    list_splice(&pipes, &bed->pipes);
    for (struct list *item; (item = list_pop(&pipes));) {
        struct pipe *pipe = CONTAINER_OF(item, struct pipe, item);
        if (pipe->ended) {
            close_pipe(pipe);
            continue;
        }
        list_push(&bed->pipes, item);
        for (size_t i = 0; i < COUNT_OF(pipe->ends); i++)
            stream_resume(pipe->ends[i].stream);
    }
}

void bed_step(struct bed *bed)
{
    for (size_t i = 0; i < bed->count; i++) {
        struct bed_node *node = &bed->nodes[i];
        if (!node->cluster || node->paused)
            continue;
        loop_pass(node->config.loop, 0);
        bed->stepped = node;
        loop_pass(bed->loop, 0);
    }
    bed->stepped = NULL;
    loop_pass(bed->loop, 0);
    usleep(NAP_US);
}

uint64_t bed_deadline_ms(struct bed *bed)
{
    return loop_now_ms(bed->loop) + PATIENCE_MS;
}

void bed_run_for(struct bed *bed, uint64_t duration_ms)
{
    bed_step(bed);
    for (uint64_t end_ms = loop_now_ms(bed->loop) + duration_ms; loop_now_ms(bed->loop) < end_ms;)
        bed_step(bed);
}

static bool are_fellows(const struct bed_node *one, const struct bed_node *other)
{
    return other->cluster && cluster_id(one->cluster) == cluster_id(other->cluster);
}

static bool agrees(const struct bed_node *node, const struct bed_node *other)
{
    uint64_t id = cluster_self(other->cluster);
    const struct member *member = cluster_member(node->cluster, id);
    return member && member->session == cluster_session(other->cluster) &&
           (node == other || cluster_link(node->cluster, id));
}

static bool is_settled(const struct bed_node *node)
{
    struct cluster_status status = bed_status(node);
    size_t fellows = 0;
    for (size_t i = 0; i < node->bed->count; i++) {
        const struct bed_node *other = &node->bed->nodes[i];
        if (are_fellows(node, other) && !agrees(node, other))
            return false;
        fellows += are_fellows(node, other);
    }
    size_t running = 0;
    for (size_t i = 0; i < status.count; i++) {
        const struct cluster_node_status *seen = &status.nodes[i];
        if (seen->running && !seen->member->ram && !seen->voter)
            return false;
        running += seen->running;
    }
    return cluster_ready(node->cluster) && cluster_session(node->cluster) && status.majority && running == fellows;
}

static bool all_settled(const struct bed *bed)
{
    for (size_t i = 0; i < bed->count; i++)
        if (bed->nodes[i].cluster && !is_settled(&bed->nodes[i]))
            return false;
    return true;
}

void bed_settle(struct bed *bed)
{
    BED_UNTIL(bed, all_settled(bed));
}

static struct bed_node *leader_of(const struct bed_node *node)
{
    struct cluster_status status = bed_status(node);
    for (size_t i = 0; i < node->bed->count; i++) {
        struct bed_node *other = &node->bed->nodes[i];
        if (other->cluster && cluster_self(other->cluster) == status.leader && cluster_leading(other->cluster))
            return other;
    }
    return NULL;
}

struct bed_node *bed_leader(struct bed_node *node)
{
    BED_UNTIL(node->bed, leader_of(node));
    return leader_of(node);
}

static void on_outcome(struct cluster_op *op, const struct error *error)
{
    struct bed_outcome *outcome = CONTAINER_OF(op, struct bed_outcome, op);
    outcome->done = true;
    if (error)
        outcome->error = *error;
}

struct cluster_op *bed_expect(struct bed_outcome *outcome)
{
    *outcome = (struct bed_outcome){.op.done = on_outcome};
    return &outcome->op;
}

const char *bed_await(struct bed *bed, struct bed_outcome *outcome)
{
    BED_UNTIL(bed, outcome->done);
    return outcome->error.text;
}

void bed_join(struct bed_node *node, const struct bed_node *seed, bool ram)
{
    struct bed_outcome outcome;
    cluster_join(node->cluster, &seed->address, ram, bed_expect(&outcome));
    ck_assert_str_eq(bed_await(node->bed, &outcome), "");
}

struct commit {
    struct mnesia_call call;
    enum mnesia_result result;
};

static void on_commit(struct mnesia_call *call, enum mnesia_result result)
{
    CONTAINER_OF(call, struct commit, call)->result = result;
}

enum mnesia_result bed_commit(struct bed_node *node, struct mnesia_txn *txn)
{
    struct commit commit = {.call.done = on_commit};
    mnesia_submit(cluster_db(node->cluster), txn, MNESIA_WAIT_EVERYWHERE, &commit.call);
    BED_UNTIL(node->bed, !commit.call.pending);
    return commit.result;
}

struct mnesia_txn *bed_record(const char *key, struct mnesia_ref parent)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    mnesia_put(txn, BED_TABLE, slice_from(key), SLICE(""), &(struct mnesia_ties){.parents = {parent}});
    return txn;
}

void bed_put(struct bed_node *node, const char *key)
{
    ck_assert_int_eq(bed_commit(node, bed_record(key, (struct mnesia_ref){0})), MNESIA_OK);
}

bool bed_has(const struct bed_node *node, const char *key)
{
    return mnesia_get(cluster_db(node->cluster), BED_TABLE, slice_from(key)) != NULL;
}

struct cluster_status bed_status(const struct bed_node *node)
{
    struct cluster_status status;
    cluster_get_status(node->cluster, &status);
    return status;
}

bool bed_complains(const struct bed_node *node, const char *words)
{
    const char *problem = bed_status(node).problem;
    return problem && strstr(problem, words);
}
