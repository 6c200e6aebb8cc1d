#include "broker/store/reader.h"

#include "broker/store/cache.h"
#include "broker/store/commit.h"
#include "broker/store/lookup_state.h"
#include "broker/store/page.h"
#include "broker/store/records.h"

#include <inttypes.h>

enum {
    MAX_AHEAD_BYTES = 2 << 20,
    MIN_AHEAD_BYTES = 512,
    MAX_AHEAD_PAGES = 16,
    PAGE_SLOT_BYTES = PAGE_IDS * sizeof(struct slot),
    CACHED_RUN_BYTES = 64 << 10, /* Shorter runs are read through the kernel's cache. */
    MAX_GAP_BYTES = 32 << 10,    /* Reading across this much costs less than a second read. */
    MAX_CHORES = 4,              /* At once. */
    MAX_CHORES_PER_PASS = 1024,
};

#define NO_SEGMENT UINT64_MAX

struct piece {
    uint64_t place, segment;
    struct blob *bytes;
    int status;
    unsigned at;
};

/* One of the threads that read. While one waits for the disk, another checks what has come. */
struct hand {
    struct worker *worker;
    struct file file; /* The worker's. */
    unsigned fetches;
};

/* One read: a page's index, or some of its messages. */
struct fetch {
    struct job job;
    struct reader *reader;
    struct hand *hand;
    struct page *page; /* NULL once it is freed. */
    bool index, chore;
    /* Where to look ahead from once the index is in, or zero. */
    uint64_t resume_id;
    bool ready_only;
    uint64_t newest_segment;
    uint64_t bytes; /* The memory that it will fill, and that of the slots. */
    size_t count;
    struct piece pieces[];
};

struct reader {
    struct store *store;
    struct hand hands[FILE_READERS];
    struct blob_pool *blobs;
    struct list chores; /* Pages. */
    unsigned running_chores;
    struct list loaded; /* Backlogs to call back. */
    struct task notify, resume;
    struct list refused; /* Jobs to submit again. */
    bool refusing;       /* The cause has been logged. */
    uint64_t reading_bytes;
    struct list turns; /* Backlogs that wait for those to fall. */
};

struct reader *reader_new(struct store *store)
{
    struct reader *reader = xcalloc(1, sizeof *reader);
    reader->store = store;
    for (unsigned i = 0; i < FILE_READERS; i++) {
        reader->hands[i].worker = worker_new(store->loop, "store-read");
        file_init_reader(&reader->hands[i].file, store->disk, store->buffers, i);
    }
    reader->blobs = blob_pool_new();
    list_init(&reader->chores);
    list_init(&reader->loaded);
    list_init(&reader->refused);
    list_init(&reader->turns);
    return reader;
}

static void fetch_free(struct fetch *fetch)
{
    for (size_t i = 0; i < fetch->count; i++)
        blob_unref(fetch->pieces[i].bytes);
    free(fetch);
}

void reader_drain(struct reader *reader)
{
    for (unsigned i = 0; i < FILE_READERS; i++)
        worker_drain(reader->hands[i].worker);
}

void reader_free(struct reader *reader)
{
    for (unsigned i = 0; i < FILE_READERS; i++) {
        worker_free(reader->hands[i].worker);
        file_deinit(&reader->hands[i].file);
    }
    for (struct list *link; (link = list_pop(&reader->refused));)
        fetch_free(CONTAINER_OF(link, struct fetch, job.link));
    task_cancel(&reader->notify);
    task_cancel(&reader->resume);
    blob_pool_free(reader->blobs);
    free(reader);
}

static void call_owners(struct task *task)
{
    struct reader *reader = CONTAINER_OF(task, struct reader, notify);
    for (struct list *link; (link = list_pop(&reader->loaded));) {
        struct backlog *backlog = CONTAINER_OF(link, struct backlog, loaded_link);
        if (backlog->lookup)
            lookup_wake(backlog->lookup);
        if (backlog->on_loaded)
            backlog->on_loaded(backlog->owner);
    }
}

void reader_notify(struct backlog *backlog)
{
    if (!backlog->waiting)
        return;
    backlog->waiting = false;
    struct reader *reader = backlog->store->reader;
    if (!list_linked(&backlog->loaded_link))
        list_push(&reader->loaded, &backlog->loaded_link);
    loop_defer(reader->store->loop, &reader->notify, call_owners);
}

void reader_forget(struct page *page)
{
    list_remove(&page->chore_link);
    if (page->fetch)
        page->fetch->page = NULL;
}

static uint64_t piece_end(const struct piece *piece)
{
    return piece->place + BODY_HEADER_BYTES + piece->bytes->size;
}

/* The piece after those that one sweep of the disk can bring in, starting with `first`. */
static size_t end_of_run(const struct fetch *fetch, size_t first)
{
    size_t end = first + 1;
    for (; end < fetch->count; end++) {
        const struct piece *next = &fetch->pieces[end];
        if (next->segment != next[-1].segment || next->place - piece_end(next - 1) > MAX_GAP_BYTES)
            break;
    }
    return end;
}

/* Returns whether all were sound. */
static bool read_pieces(struct fetch *fetch, bool may_cache)
{
    bool sound = true;
    struct file *file = &fetch->hand->file;
    uint64_t open = NO_SEGMENT;
    int opening = 0;
    for (size_t i = 0, end = 0; i < fetch->count; i++) {
        struct piece *piece = &fetch->pieces[i];
        if (piece->segment == NO_SEGMENT) {
            piece->status = FILE_CORRUPT;
            continue;
        }
        if (i >= end)
            end = end_of_run(fetch, i);
        if (piece->segment != open) {
            open = piece->segment;
            bool cached = may_cache && open != fetch->newest_segment &&
                          piece_end(&fetch->pieces[end - 1]) - piece->place < CACHED_RUN_BYTES;
            opening = file_open(file, segment_name(open).text, cached ? DISK_CACHED : DISK_EXISTING);
        }
        if (opening)
            piece->status = opening == ENOENT ? FILE_CORRUPT : opening;
        else
            piece->status = frame_read_body(file, piece->place - open, fetch->reader->store->salt, piece->place,
                                            piece->bytes, piece_end(&fetch->pieces[end - 1]) - open);
        sound &= !piece->status;
    }
    file_close(file); /* An open file would keep its space after it is deleted. */
    return sound;
}

/* Only the disk's own word counts as damage, not the kernel's cache of a file that has been reused. */
static void run_fetch(struct job *job)
{
    struct fetch *fetch = CONTAINER_OF(job, struct fetch, job);
    if (!read_pieces(fetch, true))
        read_pieces(fetch, false);
}

/* The page may be freed. */
static void lose(struct page *page, const struct bits *ids, uint64_t place)
{
    struct backlog *backlog = page->backlog;
    struct store *store = backlog->store;
    uint64_t first_id = page->first_id;
    unsigned count = 0;
    bits_each(at, ids) {
        backlog_remove(backlog, first_id + at, first_id + at);
        count++;
    }
    backlog_set_damaged(backlog, true);
    backlog->waiting = backlog->opened; /* The owner must hear of it even if only compaction was reading. */
    reader_notify(backlog);
    struct segment *segment = segments_find(&store->segments, place);
    if (segment)
        segment->damaged = true;
    log_error(store->log, "lost %u stored messages of queue %" PRIu64 ": %s/%s is %s", count, backlog->key.queue,
              store->directory, segment ? segment_name(segment->base).text : "a segment",
              segment ? "damaged, and will be kept" : "missing or cut short");
}

/* Makes the indexed slots resident. Returns the ids that the bytes do not account for. */
static struct bits unpack_index(struct page *page, const struct piece *piece)
{
    struct index *index = page->index;
    struct slot slots[PAGE_IDS];
    struct bits found;
    struct cursor c = cursor_over(piece->status ? SLICE("") : blob_slice(piece->bytes));
    slots_decode(&c, &found, slots);
    if (!cursor_done(&c) || !bits_within(index->ids, found))
        return index->ids;
    for (uint32_t i = 0; i < index->mark_count; i++) {
        struct bits marked = bits_and(index->ids, bits_range(index->marks[i].first, index->marks[i].last));
        bits_each(at, &marked) {
            slots[at].flags |= SLOT_REDELIVERED;
            slots[at].deliveries += index->marks[i].deliveries;
        }
    }
    page->unchanged = bits_empty(&page->resident) && !index->mark_count;
    page->all_redelivered = index->redelivered;
    page->leaving_place = index->place;
    page->leaving_size = index->size;
    page_widen(page, index->ids);
    bits_each(at, &index->ids) {
        slots[at].flags |= index->redelivered ? SLOT_REDELIVERED : 0U;
        *page_insert(page, at, slots[at].weight) = slots[at];
    }
    page_drop_index(page);
    return (struct bits){0};
}

static bool must_move(const struct store *store, uint64_t place)
{
    const struct segment *segment = place ? segments_find(&store->segments, place) : NULL;
    return segment && segment->emptying && !commit_failing(store->commit);
}

/* Forgets the places of messages that are in memory and must move, so that they are written again.
 * Returns the ids that must move but are not in memory. */
static struct bits move_messages(struct page *page)
{
    struct bits absent = {0};
    page->unchanged &= !must_move(page->backlog->store, page->leaving_place);
    bits_each(at, &page->resident) {
        struct slot *slot = page_slot(page, at);
        if (!must_move(page->backlog->store, slot->place))
            continue;
        page->unchanged = false;
        if (slot->message) {
            slot->place = 0;
            slot->flags |= SLOT_MOVED;
            page_write(page, at);
            store_wake(page->backlog->store); /* Small frames would only make another sparse segment. */
        } else {
            bits_add(&absent, at);
        }
    }
    return absent;
}

/* Returns the ids that were unreadable, and the place of one. */
static struct bits attach_messages(struct page *page, struct fetch *fetch, uint64_t *bad_place)
{
    struct bits lost = {0};
    uint32_t flags = fetch->chore ? 0 : SLOT_UNREAD | SLOT_TRIGGER;
    for (size_t i = 0; i < fetch->count; i++) {
        struct piece *piece = &fetch->pieces[i];
        struct slot *slot = bits_has(&page->resident, piece->at) ? page_slot(page, piece->at) : NULL;
        if (!slot || slot->message || slot->place != piece->place)
            continue;
        if (piece->status) {
            bits_add(&lost, piece->at);
            *bad_place = piece->place;
            continue;
        }
        page_attach(page, slot, piece->bytes);
        piece->bytes = NULL;
        slot->flags |= flags;
        flags &= ~(uint32_t)SLOT_TRIGGER;
    }
    if (fetch->chore)
        move_messages(page);
    return lost;
}

/* A refusal, such as having no descriptor to spare, says nothing about the data. */
static bool was_refused(struct fetch *fetch)
{
    struct reader *reader = fetch->reader;
    for (size_t i = 0; i < fetch->count; i++) {
        int status = fetch->pieces[i].status;
        if (status && status != FILE_CORRUPT) {
            if (!reader->refusing)
                log_warning(reader->store->log, "cannot read stored messages in %s, and will keep trying: %s",
                            reader->store->directory, strerror(status));
            return reader->refusing = true;
        }
    }
    return reader->refusing = false;
}

static void read_ahead(struct backlog *backlog, uint64_t id, bool ready_only);

/* Reads under way may fill half of the pool that they are bound for. */
static uint64_t room_to_read(const struct reader *reader)
{
    uint64_t limit = reader->store->pools[POOL_LOADED].limit / 2 + 1;
    return limit - min_u64(limit, reader->reading_bytes);
}

void reader_give_turns(struct reader *reader)
{
    for (struct list *link; room_to_read(reader) && (link = list_pop(&reader->turns));) {
        struct backlog *backlog = CONTAINER_OF(link, struct backlog, turn_link);
        read_ahead(backlog, backlog->turn_id, backlog->turn_ready_only);
        reader_notify(backlog); /* There may have been nothing left to read. */
    }
}

static void take_pieces(struct page *page, struct fetch *fetch)
{
    struct backlog *backlog = page->backlog;
    page->fetch = NULL;
    page_move(page, POOL_LOADED);
    cache_trim_page(page);
    if (page->chore) {
        list_remove(&page->chore_link);
        list_push(fetch->reader->chores.next, &page->chore_link);
    }

    struct bits lost = {0};
    uint64_t bad_place = fetch->pieces[0].place;
    if (!fetch->index)
        lost = attach_messages(page, fetch, &bad_place);
    else if (page->index && page->index->place == fetch->pieces[0].place)
        lost = unpack_index(page, &fetch->pieces[0]);
    if (!bits_empty(&lost))
        lose(page, &lost, bad_place);
    if (fetch->resume_id)
        read_ahead(backlog, fetch->resume_id, fetch->ready_only);
    reader_notify(backlog);
}

static void finish_fetch(struct job *job)
{
    struct fetch *fetch = CONTAINER_OF(job, struct fetch, job);
    struct reader *reader = fetch->reader;
    fetch->hand->fetches--;
    if (fetch->page && was_refused(fetch)) {
        list_push(&reader->refused, &job->link);
        store_wake(reader->store);
        return;
    }
    reader->running_chores -= fetch->chore;
    reader->reading_bytes -= fetch->bytes;
    if (fetch->page)
        take_pieces(fetch->page, fetch);
    fetch_free(fetch);
    store_schedule(reader->store);
}

static struct fetch *fetch_new(struct page *page, size_t pieces, bool chore)
{
    struct fetch *fetch = xmalloc(sizeof *fetch + pieces * sizeof *fetch->pieces);
    *fetch = (struct fetch){.job = {.work = run_fetch, .done = finish_fetch},
                            .reader = page->backlog->store->reader,
                            .page = page,
                            .chore = chore};
    return fetch;
}

/* The memory is taken here, not on the worker, so that it comes from the heap that it will be freed to. */
static void add_piece(struct fetch *fetch, unsigned at, uint64_t place, uint32_t size)
{
    const struct segment *segment = segments_find(&fetch->reader->store->segments, place);
    bool there = segment && BODY_HEADER_BYTES + (uint64_t)size <= segment->end - place;
    struct blob *bytes = blob_from(fetch->reader->blobs, there ? size : 0);
    if (!bytes)
        system_failed("malloc", ENOMEM);
    fetch->bytes += MESSAGE_OVERHEAD_BYTES + (uint64_t)bytes->size;
    fetch->pieces[fetch->count++] = (struct piece){place, there ? segment->base : NO_SEGMENT, bytes, 0, at};
}

static void hand_out(struct fetch *fetch)
{
    struct hand *hands = fetch->reader->hands;
    fetch->hand = hands;
    for (unsigned i = 1; i < FILE_READERS; i++)
        if (hands[i].fetches < fetch->hand->fetches)
            fetch->hand = &hands[i];
    fetch->hand->fetches++;
    worker_submit(fetch->hand->worker, &fetch->job);
}

static void submit(struct fetch *fetch)
{
    struct reader *reader = fetch->reader;
    fetch->page->fetch = fetch;
    page_move(fetch->page, POOL_READING);
    reader->running_chores += fetch->chore;
    reader->reading_bytes += fetch->bytes;
    const struct segment *newest = segments_last(&reader->store->segments);
    fetch->newest_segment = newest ? newest->base : NO_SEGMENT;
    hand_out(fetch);
}

static void fetch_index(struct page *page, bool chore)
{
    struct fetch *fetch = fetch_new(page, 1, chore);
    fetch->index = true;
    fetch->bytes = PAGE_SLOT_BYTES;
    add_piece(fetch, 0, page->index->place, page->index->size);
    submit(fetch);
}

/* Reads those of the resident ids that lack their messages, as far as `room` bytes go. Returns the room left. */
static uint64_t fetch_messages(struct page *page, const struct bits *ids, uint64_t room, bool chore)
{
    unsigned absent[PAGE_IDS];
    size_t count = 0;
    unsigned first = bits_next(ids, 0);
    for (unsigned at = first; at < BITS && room; at = bits_next(ids, at + 1)) {
        const struct slot *slot = page_slot(page, at);
        if (!slot->message)
            absent[count++] = at;
        /* The first does not count, so that even behind a huge message another is on its way. */
        if (at != first || !slot->message)
            room -= min_u64(room, MESSAGE_OVERHEAD_BYTES + (uint64_t)slot->size);
    }
    if (count && !page->fetch) {
        struct fetch *fetch = fetch_new(page, count, chore);
        fetch->bytes = page->capacity * sizeof *page->slots;
        for (size_t i = 0; i < count; i++)
            add_piece(fetch, absent[i], page_slot(page, absent[i])->place, page_slot(page, absent[i])->size);
        submit(fetch);
    }
    return room;
}

static void read_ahead(struct backlog *backlog, uint64_t id, bool ready_only)
{
    if (!backlog->store->running)
        return;
    uint64_t room = 1 + min_u64(backlog->ahead_bytes, room_to_read(backlog->store->reader));
    struct range run;
    uint64_t from = id;
    for (unsigned pages = 0; pages < MAX_AHEAD_PAGES && room; pages++) {
        if (!ranges_next(ready_only ? &backlog->ready : &backlog->live, from, &run))
            return;
        struct page *page = page_find(backlog, run.first);
        struct bits ids =
            bits_and(ready_only ? page->ready : page_live(page), bits_range(run.first % PAGE_IDS, BITS - 1));
        if (page_is_in(page, POOL_LOADED))
            page_move(page, POOL_LOADED);
        bool resident = bits_within(ids, page->resident);
        if (resident && pages > 0 && (page->fetch || page_slot(page, bits_last(&ids))->message)) {
            room -=
                min_u64(room, page->bytes + (page->fetch ? page->fetch->bytes : 0)); /* An earlier call saw to it. */
        } else if (resident) {
            room = fetch_messages(page, &ids, room, false);
        } else {
            if (!page->fetch)
                fetch_index(page, false);
            page->fetch->resume_id = id;
            page->fetch->ready_only = ready_only;
            room -= min_u64(room, page->index->weight + PAGE_SLOT_BYTES + PAGE_IDS * MESSAGE_OVERHEAD_BYTES);
        }
        from = page->first_id + PAGE_IDS;
        if (!from)
            return;
    }
}

void reader_look_ahead(struct backlog *backlog, uint64_t id, bool ready_only)
{
    struct reader *reader = backlog->store->reader;
    /* A turn lasts for a page. Shorter ones would read its index again and again while many queues are cold. */
    bool its_turn = backlog->turn_id / PAGE_IDS == id / PAGE_IDS && !list_linked(&backlog->turn_link);
    backlog->turn_id = id;
    backlog->turn_ready_only = ready_only;
    if (room_to_read(reader) && (its_turn || list_empty(&reader->turns))) {
        read_ahead(backlog, id, ready_only);
    } else if (!list_linked(&backlog->turn_link)) {
        list_push(its_turn ? reader->turns.next : &reader->turns, &backlog->turn_link);
        store_schedule(backlog->store);
    }
}

void reader_await_index(struct page *page)
{
    page->backlog->waiting = true;
    if (!page->fetch && page->backlog->store->running)
        fetch_index(page, false);
}

void reader_widen(struct backlog *backlog)
{
    backlog->ahead_bytes = (uint32_t)min_u64(MAX_AHEAD_BYTES, 2 * backlog->ahead_bytes + MIN_AHEAD_BYTES);
}

void reader_add_chore(struct page *page)
{
    struct store *store = page->backlog->store;
    page->chore = true;
    if (!list_linked(&page->chore_link))
        list_push(&store->reader->chores, &page->chore_link);
    store_schedule(store);
}

static void do_chore(struct page *page)
{
    if (page->fetch)
        return; /* It is queued again when that read ends. */
    if (page->index) {
        fetch_index(page, true);
        return;
    }
    struct bits absent = move_messages(page);
    if (!bits_empty(&absent)) {
        fetch_messages(page, &absent, page->backlog->store->pools[POOL_LOADED].limit / 4 / MAX_CHORES + 1, true);
        return;
    }
    page->chore = false;
    if (page_is_in(page, POOL_READING))
        page_move(page, POOL_LOADED);
    store_schedule(page->backlog->store);
}

static void resume_chores(struct task *task)
{
    reader_run_chores(CONTAINER_OF(task, struct reader, resume));
}

void reader_run_chores(struct reader *reader)
{
    /* Chores fill memory that only writing empties, so they go at the pace of the writes. */
    for (unsigned done = 0; reader->running_chores < MAX_CHORES && !cache_congested(reader->store); done++) {
        if (done == MAX_CHORES_PER_PASS) {
            loop_yield(reader->store->loop, &reader->resume, resume_chores);
            return;
        }
        struct list *link = list_pop(&reader->chores);
        if (!link)
            return;
        do_chore(CONTAINER_OF(link, struct page, chore_link));
    }
}

bool reader_has_chores(const struct reader *reader)
{
    return reader->running_chores || !list_empty(&reader->chores);
}

void reader_tick(struct reader *reader)
{
    for (struct list *link; (link = list_pop(&reader->refused));)
        hand_out(CONTAINER_OF(link, struct fetch, job.link));
}
