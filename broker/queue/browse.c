#include "broker/queue/browse.h"

#include "broker/queue/history.h"
#include "broker/queue/master_state.h"

enum { STEPS_PER_PASS = 4096 };

struct browser {
    struct list link; /* In queues.browsers. */
    struct handle *handle;
    uint64_t epoch;
    uint64_t from; /* An id. */
    unsigned steps;

    bool searching;
    struct lookup_term term;
    struct slice header;
    struct lookup_search search;

    struct task ready;
    void (*on_ready)(void *owner);
    void *owner;
};

struct slice browse_key_header(const struct handle *handle)
{
    return handle->rules.lookup_header;
}

bool browse_possible(const struct handle *handle)
{
    const struct queue *queue = handle->queue;
    return queue && !queue->gathering && (!queue->history || history_safe(queue->history, 0)) &&
           (!mirror_has_slaves(handle->group) || mnesia_current(cluster_db(handle->queues->options.cluster)));
}

uint64_t browse_unindexed(const struct handle *handle)
{
    return handle->rules.lookup_header.data ? lookup_missing(handle->queue->backlog) : 0;
}

static void run_ready(struct task *task)
{
    struct browser *browser = CONTAINER_OF(task, struct browser, ready);
    browser->steps = 0;
    browser->on_ready(browser->owner);
}

static void wake(struct browser *browser)
{
    loop_defer(browser->handle->queues->options.loop, &browser->ready, run_ready);
}

void browsers_wake(const struct handle *handle)
{
    list_each(link, &handle->queues->browsers) {
        struct browser *browser = CONTAINER_OF(link, struct browser, link);
        if (browser->handle == handle)
            wake(browser);
    }
}

static void on_searched(struct lookup_search *search)
{
    wake(CONTAINER_OF(search, struct browser, search));
}

struct browser *browser_new(struct handle *handle, uint64_t from, const struct lookup_term *term,
                            void (*on_ready)(void *owner), void *owner)
{
    const struct history *history = handle->queue->history;
    struct browser *browser = xmalloc(sizeof *browser);
    *browser = (struct browser){.handle = handle_ref(handle),
                                .epoch = group_epoch(handle->group),
                                .from = history ? history_id(history, history_next(history, from)) : from,
                                .searching = term,
                                .term = term ? *term : (struct lookup_term){0},
                                .header = slice_copy(handle->rules.lookup_header),
                                .search.done = on_searched,
                                .on_ready = on_ready,
                                .owner = owner};
    list_push(&handle->queues->browsers, &browser->link);
    return browser;
}

void browser_free(struct browser *browser)
{
    list_remove(&browser->link);
    task_cancel(&browser->ready);
    lookup_search_deinit(&browser->search);
    slice_free(browser->header);
    handle_unref(browser->handle);
    free(browser);
}

static bool interrupted(const struct browser *browser)
{
    const struct handle *handle = browser->handle;
    struct slice header = handle->rules.lookup_header;
    return !browse_possible(handle) || group_epoch(handle->group) != browser->epoch ||
           (browser->searching && (!header.data || !slice_equal(header, browser->header)));
}

static bool is_unacked(const struct queue *queue, uint64_t id)
{
    list_each(link, &queue->attachments)
        if (ranges_contain(&CONTAINER_OF(link, struct attachment, link)->held, id))
            return true;
    return false;
}

/* ENTRY_NONE if the entry is not to be shown. */
static enum entry_read look_at(const struct browser *browser, uint64_t id, struct sighting *out)
{
    const struct queue *queue = browser->handle->queue;
    bool ready = ranges_contain(queue->ready, id);
    if (queue->history ? !history_shows(queue->history, id) : !ready && !is_unacked(queue, id))
        return ENTRY_NONE;
    struct entry entry;
    enum entry_read read = (browser->searching ? backlog_pick : backlog_read)(queue->backlog, id, &entry);
    if (read != ENTRY_FOUND)
        return read;
    *out = queue->history ? (struct sighting){.position = history_offset(queue->history, id)}
                          : (struct sighting){.position = id, .redelivered = entry.redelivered, .unacked = !ready};
    bool expired = !queue->history && ready && entry.deadline_ms && entry.deadline_ms <= loop_wall_ms(queue->loop);
    bool wanted = !browser->searching || terms_include(browser->header, blob_slice(entry.message), browser->term);
    return !expired && wanted && message_decode(blob_slice(entry.message), &out->message) ? ENTRY_FOUND : ENTRY_NONE;
}

/* The first id from this one on that the last search does not rule out. */
static uint64_t next_candidate(const struct browser *browser, uint64_t id)
{
    const struct lookup_search *search = &browser->search;
    struct range run;
    if (!browser->searching)
        return id;
    return ranges_next(&search->ids, id, &run) ? min_u64(run.first, search->last + 1) : search->last + 1;
}

enum browse_result browser_next(struct browser *browser, struct sighting *out)
{
    if (interrupted(browser))
        return BROWSE_INTERRUPTED;
    if (browser->search.pending)
        return BROWSE_WAIT;
    struct queue *queue = browser->handle->queue;
    for (struct range live; ranges_next(backlog_live(queue->backlog), browser->from, &live);) {
        if (++browser->steps > STEPS_PER_PASS) {
            loop_yield(queue->loop, &browser->ready, run_ready);
            return BROWSE_WAIT;
        }
        if (browser->searching && live.first > browser->search.last) {
            if (lookup_missing(queue->backlog))
                return BROWSE_INTERRUPTED;
            lookup_search(queue->backlog, browser->term, live.first, &browser->search);
            return BROWSE_WAIT;
        }
        browser->from = next_candidate(browser, live.first);
        if (browser->from != live.first)
            continue;
        enum entry_read read = look_at(browser, live.first, out);
        if (read == ENTRY_LOADING)
            return BROWSE_WAIT;
        browser->from++;
        if (read == ENTRY_FOUND)
            return BROWSE_FOUND;
    }
    return BROWSE_END;
}
