#include "broker/store/cache.h"
#include "broker/store/commit.h"
#include "broker/store/keeper.h"
#include "broker/store/lookup_state.h"
#include "broker/store/reader.h"
#include "broker/store/recovery.h"

enum { DEFAULT_SEGMENT_BYTES = 16 << 20, DEFAULT_CACHE_BYTES = 22 << 20, TICK_MS = 100 };

static void tidy(struct task *task)
{
    struct store *store = CONTAINER_OF(task, struct store, tidy);
    reader_run_chores(store->reader); /* First, so that what a chore has read is used before it is trimmed. */
    reader_give_turns(store->reader);
    cache_trim(store);
    commit_run(store->commit);
}

/* Publishers wait for the batch and for this pass's confirms, so tidying comes after both. */
static void flush(struct task *task)
{
    struct store *store = CONTAINER_OF(task, struct store, flush);
    commit_run(store->commit);
    loop_flush(store->loop, &store->tidy, tidy);
}

void store_schedule(struct store *store)
{
    if (store->running)
        loop_flush(store->loop, &store->flush, flush);
}

static void tick(struct timer *timer)
{
    struct store *store = CONTAINER_OF(timer, struct store, timer);
    store->tick++;
    cache_sweep(store);
    reader_tick(store->reader);
    keeper_tick(store->keeper);
    commit_tick(store->commit);
}

void store_start_tick(struct store *store)
{
    if (store->running)
        timer_start(store->loop, &store->timer, TICK_MS, tick);
}

static void store_free(struct store *store)
{
    keeper_drain(store->keeper);
    commit_free(store->commit);
    keeper_free(store->keeper);
    struct list backlogs;
    list_init(&backlogs);
    size_t position = 0;
    for (struct backlog *backlog; (backlog = map_next(&store->backlogs, &position));) {
        list_remove(&backlog->loaded_link);
        list_push(&backlogs, &backlog->loaded_link);
    }
    for (struct list *link; (link = list_pop(&backlogs));)
        backlog_free(CONTAINER_OF(link, struct backlog, loaded_link));
    lookups_free(store->lookups);
    reader_free(store->reader);
    map_deinit(&store->backlogs);
    buf_deinit(&store->records.bytes);
    segments_deinit(&store->segments);
    segments_deinit(&store->spares);
    disk_free(store->own_disk);
    free(store->buffers);
    free(store->directory);
    free(store);
}

/* The first checkpoint takes back the last one's word that the stop was clean. If the disk is full, a store that
 * exists opens all the same, so that its queues can be drained. */
static bool start(struct store *store, struct error *error)
{
    bool blank = false;
    if (!recovery_run(store, &blank, error))
        return false;
    store_note_garbage(store);
    int status = keeper_checkpoint(store->keeper, false);
    if (status && blank)
        return error_set(error, 0, "cannot create the message store in %s: %s", store->directory, strerror(status));
    lookups_recover(store);
    store->running = true;
    store_schedule(store);
    store_wake(store);
    return true;
}

struct store *store_open(struct loop *loop, const struct log *log, const struct store_options *options,
                         struct error *error)
{
    struct disk *own_disk = options->disk ? NULL : disk_new(options->directory, error);
    if (!options->disk && !own_disk)
        return NULL;
    struct store *store = xmalloc(sizeof *store);
    *store = (struct store){
        .loop = loop,
        .log = log,
        .disk = own_disk ? own_disk : options->disk,
        .own_disk = own_disk,
        .buffers = file_buffers_new(),
        .directory = xstrdup(options->directory),
        .segment_bytes = options->segment_bytes ? options->segment_bytes : DEFAULT_SEGMENT_BYTES,
        .ticket = 1,
        .tick = 1,
        .opened_wall_ms = loop_wall_ms(loop),
    };
    list_init(&store->unwritten);
    list_init(&store->removed);
    list_init(&store->lingering);
    cache_init(store, options->cache_bytes ? options->cache_bytes : DEFAULT_CACHE_BYTES);
    store->commit = commit_new(store);
    store->reader = reader_new(store);
    store->keeper = keeper_new(store);
    if (start(store, error))
        return store;
    store_free(store);
    return NULL;
}

void store_close(struct store *store)
{
    store->running = false;
    timer_stop(&store->timer);
    task_cancel(&store->flush);
    task_cancel(&store->tidy);
    reader_drain(store->reader);
    bool clean = commit_finish(store->commit);
    if (clean) {
        recovery_flag_delivered(store, false);
        clean = keeper_checkpoint(store->keeper, true) == 0;
    }
    if (!clean)
        log_warning(store->log, "cannot record a clean stop in %s, so the next start will recover as after a crash",
                    store->directory);
    store_free(store);
}

void store_drop_spares(struct store *store)
{
    keeper_drop_spares(store->keeper);
}

struct store_status store_status(const struct store *store)
{
    uint64_t checkpoints = keeper_checkpoint_bytes(store->keeper);
    return (struct store_status){
        .disk_bytes = segments_file_bytes(&store->segments) + segments_file_bytes(&store->spares) + checkpoints,
        .cached_bytes = cache_bytes(store),
        .reserve_bytes = 3 * store->segment_bytes + checkpoints,
        .syncs = commit_latencies(store->commit),
        .failing = commit_failing(store->commit),
    };
}
