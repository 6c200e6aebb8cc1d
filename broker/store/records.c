#include "broker/store/records.h"

#include "broker/store/page.h"

enum record_type {
    RECORD_SELECT = 1,
    RECORD_SLOTS,
    RECORD_INDEX,
    RECORD_REMOVE,
    RECORD_COUNT,
    RECORD_DAMAGE,
    RECORD_DESTROY,
    RECORD_LOSS,
    RECORD_TIME,
    RECORD_ARRIVAL,
};

enum {
    STORED_PERSISTENT = 1,
    STORED_REDELIVERED = 2,
    STORED_DEADLINE = 4,
    STORED_DELIVERIES = 8,
    STORED_MORE = 16, /* Another slot follows. */
    STORED_ALL = 31,
    MAX_SLOT_BYTES = 30,
};

enum { INDEX_INEXACT = 1, INDEX_REDELIVERED = 2 };

void slots_encode(const struct page *page, const struct bits *ids, struct buf *out)
{
    for (unsigned at = bits_next(ids, 0), next; at < BITS; at = next) {
        next = bits_next(ids, at + 1);
        const struct slot *slot = page_slot(page, at);
        struct buf room = {buf_reserve(out, MAX_SLOT_BYTES), 0, MAX_SLOT_BYTES};
        buf_u8(&room, (uint8_t)at);
        buf_u8(&room, (uint8_t)((slot->flags & SLOT_PERSISTENT ? STORED_PERSISTENT : 0) |
                                (slot->flags & SLOT_REDELIVERED ? STORED_REDELIVERED : 0) |
                                (slot->deadline_ms ? STORED_DEADLINE : 0) | (slot->deliveries ? STORED_DELIVERIES : 0) |
                                (next < BITS ? STORED_MORE : 0)));
        buf_u64(&room, slot->place);
        buf_u32(&room, slot->size);
        buf_u32(&room, slot->weight);
        if (slot->deadline_ms)
            buf_u64(&room, slot->deadline_ms);
        if (slot->deliveries)
            buf_u32(&room, slot->deliveries);
        out->size += room.size;
    }
}

void slots_decode(struct cursor *c, struct bits *ids, struct slot out[PAGE_IDS])
{
    *ids = (struct bits){0};
    for (uint8_t flags = STORED_MORE; flags & STORED_MORE;) {
        uint8_t at = cursor_u8(c);
        flags = cursor_u8(c);
        struct slot *slot = &out[at];
        slot->message = NULL;
        slot->flags =
            (flags & STORED_PERSISTENT ? SLOT_PERSISTENT : 0U) | (flags & STORED_REDELIVERED ? SLOT_REDELIVERED : 0U);
        slot->place = cursor_u64(c);
        slot->size = cursor_u32(c);
        slot->weight = cursor_u32(c);
        slot->deadline_ms = flags & STORED_DEADLINE ? cursor_u64(c) : 0;
        slot->deliveries = flags & STORED_DELIVERIES ? cursor_u32(c) : 0;
        if (flags > STORED_ALL || !slot->place || bits_has(ids, at))
            cursor_fail(c);
        bits_add(ids, at);
    }
}

static struct buf *begin(struct records *records, struct backlog *backlog, enum record_type type)
{
    struct buf *out = &records->bytes;
    if (records->selected != backlog) {
        records->selected = backlog;
        backlog->logged = true;
        buf_u8(out, RECORD_SELECT);
        buf_u64(out, backlog->key.queue);
        buf_u64(out, backlog->key.copy);
    }
    buf_u8(out, (uint8_t)type);
    return out;
}

void records_destroy(struct records *records, struct backlog *backlog)
{
    begin(records, backlog, RECORD_DESTROY);
    records->selected = NULL;
}

void records_damage(struct records *records, struct backlog *backlog)
{
    buf_u8(begin(records, backlog, RECORD_DAMAGE), backlog->damaged);
}

void records_loss(struct records *records, bool loss)
{
    buf_u8(&records->bytes, RECORD_LOSS);
    buf_u8(&records->bytes, loss);
}

void records_time(struct records *records, uint64_t wall_ms)
{
    if (records->dated)
        return;
    records->dated = true;
    buf_u8(&records->bytes, RECORD_TIME);
    buf_u64(&records->bytes, wall_ms);
}

void records_arrivals(struct records *records, struct backlog *backlog)
{
    const struct arrivals *arrivals = &backlog->arrivals;
    for (size_t i = 0; arrivals->last.id && i <= arrivals->count; i++) {
        struct arrival mark = i < arrivals->count ? arrivals->earlier[i] : arrivals->last;
        struct buf *out = begin(records, backlog, RECORD_ARRIVAL);
        buf_u64(out, mark.id);
        buf_u64(out, mark.wall_ms);
    }
}

static void put_range(struct buf *out, uint64_t first, uint64_t last)
{
    buf_u64(out, first);
    buf_u64(out, last);
}

void records_count(struct records *records, struct backlog *backlog, uint64_t first, uint64_t last)
{
    put_range(begin(records, backlog, RECORD_COUNT), first, last);
}

void records_remove(struct records *records, struct backlog *backlog, const struct ranges *ids)
{
    struct range run;
    for (uint64_t from = 0; ranges_next(ids, from, &run); from = run.last + 1)
        put_range(begin(records, backlog, RECORD_REMOVE), run.first, run.last);
}

void records_slots(struct records *records, const struct page *page, const struct bits *ids)
{
    if (bits_empty(ids))
        return;
    struct buf *out = begin(records, page->backlog, RECORD_SLOTS);
    buf_u64(out, page->first_id);
    slots_encode(page, ids, out);
}

void records_index(struct records *records, const struct page *page, const struct index *index)
{
    struct bits ids = bits_and(index->ids, page->logged);
    if (bits_empty(&ids))
        return;
    struct buf *out = begin(records, page->backlog, RECORD_INDEX);
    buf_u64(out, page->first_id);
    for (unsigned i = 0; i < BITS_WORDS; i++)
        buf_u64(out, ids.word[i]);
    buf_u64(out, index->place);
    buf_u32(out, index->size);
    buf_u64(out, index->logged_weight);
    bool inexact = index->inexact || !bits_within(index->ids, ids); /* The uses count transient entries too. */
    buf_u8(out, (uint8_t)((inexact ? INDEX_INEXACT : 0) | (index->redelivered ? INDEX_REDELIVERED : 0)));
    buf_u16(out, (uint16_t)index->use_count);
    for (uint32_t i = 0; i < index->use_count; i++) {
        buf_u64(out, index->uses[i].place);
        buf_u64(out, index->uses[i].bytes);
    }
    buf_u32(out, index->mark_count);
    for (uint32_t i = 0; i < index->mark_count; i++) {
        buf_u8(out, index->marks[i].first);
        buf_u8(out, index->marks[i].last);
        buf_u8(out, index->marks[i].deliveries);
    }
}

static bool valid_ids(uint64_t first_id, const struct bits *ids)
{
    return first_id % PAGE_IDS == 0 && !bits_empty(ids) && !(first_id == 0 && bits_has(ids, 0)) &&
           !(first_id + (PAGE_IDS - 1) == UINT64_MAX && bits_has(ids, PAGE_IDS - 1));
}

static struct page *admit(struct backlog *backlog, uint64_t first_id, const struct bits *ids)
{
    struct page *page = page_get(backlog, first_id);
    backlog_admit(page, ids);
    page->logged = bits_or(page->logged, *ids);
    return page;
}

/* `wall_ms` is zero if the records have not said the time. */
static void apply_slots(struct backlog *backlog, uint64_t wall_ms, struct cursor *c)
{
    uint64_t first_id = cursor_u64(c);
    struct bits ids;
    struct slot slots[PAGE_IDS];
    slots_decode(c, &ids, slots);
    if (!cursor_ok(c) || !valid_ids(first_id, &ids)) {
        cursor_fail(c);
        return;
    }
    struct page *page = page_find(backlog, first_id);
    struct bits replaced = page ? bits_and(ids, page_live(page)) : (struct bits){0};
    bits_each(at, &replaced)
        backlog_remove(backlog, first_id + at, first_id + at);
    page = admit(backlog, first_id, &ids);
    page_move(page, POOL_BARE);
    page_widen(page, ids);
    bits_each(at, &ids)
        *page_insert(page, at, slots[at].weight) = slots[at];
    struct bits added = bits_without(ids, replaced);
    if (wall_ms && !bits_empty(&added))
        arrivals_note(&backlog->arrivals, &backlog->live, (struct arrival){first_id + bits_next(&added, 0), wall_ms});
}

static void apply_arrival(struct backlog *backlog, struct cursor *c)
{
    struct arrival mark;
    mark.id = cursor_u64(c);
    mark.wall_ms = cursor_u64(c);
    if (cursor_ok(c))
        arrivals_note(&backlog->arrivals, &backlog->live, mark);
}

/* NULL if it is malformed. Stops before the marks. */
static struct index *decode_index(struct cursor *c)
{
    struct index head = {0};
    for (unsigned i = 0; i < BITS_WORDS; i++)
        head.ids.word[i] = cursor_u64(c);
    head.place = cursor_u64(c);
    head.size = cursor_u32(c);
    head.weight = head.ready_weight = head.logged_weight = cursor_u64(c);
    uint8_t flags = cursor_u8(c);
    head.inexact = (flags & INDEX_INEXACT) != 0;
    head.redelivered = (flags & INDEX_REDELIVERED) != 0;
    head.use_count = cursor_u16(c);
    if (head.use_count > PAGE_IDS || flags > (INDEX_INEXACT | INDEX_REDELIVERED))
        return NULL;
    struct index *index = xmalloc(sizeof *index + head.use_count * sizeof *index->uses);
    *index = head;
    for (uint32_t i = 0; i < head.use_count; i++) {
        index->uses[i].place = cursor_u64(c);
        index->uses[i].bytes = cursor_u64(c);
    }
    return index;
}

static void apply_index(struct backlog *backlog, struct cursor *c)
{
    uint64_t first_id = cursor_u64(c);
    struct index *index = decode_index(c);
    if (!index || !cursor_ok(c) || !valid_ids(first_id, &index->ids)) {
        free(index);
        cursor_fail(c);
        return;
    }
    backlog_remove(backlog, first_id, first_id + (PAGE_IDS - 1));
    struct page *page = admit(backlog, first_id, &index->ids);
    page_install_index(page, index);
    page_index_changed(page);
    for (uint32_t count = cursor_u32(c); count && cursor_ok(c); count--) {
        struct mark mark;
        mark.first = cursor_u8(c);
        mark.last = cursor_u8(c);
        mark.deliveries = cursor_u8(c);
        if (cursor_ok(c) && mark.first <= mark.last)
            page_add_mark(page, mark);
        else
            cursor_fail(c);
    }
    shelf_put(page);
}

static void apply_range(struct backlog *backlog, enum record_type type, struct cursor *c)
{
    uint64_t first = cursor_u64(c);
    uint64_t last = cursor_u64(c);
    if (!cursor_ok(c) || first > last || first == UINT64_MAX)
        cursor_fail(c);
    else if (type == RECORD_REMOVE)
        backlog_remove(backlog, first, last);
    else
        backlog_mark(backlog, first, last, 1);
}

static struct backlog *apply_select(struct store *store, struct cursor *c)
{
    struct backlog_key key;
    key.queue = cursor_u64(c);
    key.copy = cursor_u64(c);
    if (!cursor_ok(c))
        return NULL;
    struct backlog *backlog = backlog_get(store, key);
    backlog->logged = true;
    return backlog;
}

bool records_apply(struct store *store, struct slice bytes)
{
    struct backlog *backlog = NULL;
    uint64_t wall_ms = 0;
    struct cursor c = cursor_over(bytes);
    while (cursor_left(&c)) {
        uint8_t type = cursor_u8(&c);
        if (!backlog && type != RECORD_SELECT && type != RECORD_LOSS && type != RECORD_TIME)
            return false;
        switch (type) {
        case RECORD_SELECT:
            backlog = apply_select(store, &c);
            break;
        case RECORD_SLOTS:
            apply_slots(backlog, wall_ms, &c);
            break;
        case RECORD_INDEX:
            apply_index(backlog, &c);
            break;
        case RECORD_REMOVE:
        case RECORD_COUNT:
            apply_range(backlog, type, &c);
            break;
        case RECORD_DAMAGE:
            backlog->damaged = cursor_u8(&c) != 0;
            break;
        case RECORD_DESTROY:
            backlog_free(backlog);
            backlog = NULL;
            break;
        case RECORD_LOSS:
            store->loss = cursor_u8(&c) != 0;
            break;
        case RECORD_TIME:
            wall_ms = cursor_u64(&c);
            break;
        case RECORD_ARRIVAL:
            apply_arrival(backlog, &c);
            break;
        default:
            return false;
        }
    }
    return cursor_ok(&c);
}
