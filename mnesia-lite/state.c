#include "mnesia-lite/state.h"

#include "mnesia-lite/message.h"

enum { IMAGE_VERSION = 1 };

void state_init(struct state *state)
{
    tables_init(&state->tables);
    state->authors = (struct ring){0};
}

void state_deinit(struct state *state)
{
    tables_deinit(&state->tables);
    ring_deinit(&state->authors);
}

static void put_id(struct buf *out, const struct batch_id *id)
{
    buf_u64(out, id->node);
    buf_u64(out, id->incarnation);
    buf_u64(out, id->number);
}

static struct batch_id read_id(struct cursor *c)
{
    struct batch_id id = {.node = cursor_u64(c)};
    id.incarnation = cursor_u64(c);
    id.number = cursor_u64(c);
    return id;
}

void batch_head_encode(const struct batch_head *head, struct buf *out)
{
    put_id(out, &head->id);
    buf_u64(out, head->oldest);
}

struct batch_head batch_head_decode(struct cursor *c)
{
    struct batch_head head = {.id = read_id(c)};
    head.oldest = cursor_u64(c);
    return head;
}

static struct batch_id *find_author(const struct state *state, uint64_t node)
{
    for (size_t i = state->authors.count; i-- > 0;) {
        struct batch_id *last = RING_AT(&state->authors, struct batch_id, i);
        if (last->node == node)
            return last;
    }
    return NULL;
}

uint64_t state_last_batch(const struct state *state, uint64_t node, uint64_t incarnation)
{
    const struct batch_id *last = find_author(state, node);
    return last && last->incarnation == incarnation ? last->number : 0;
}

bool state_admit(struct state *state, const struct batch_head *head)
{
    struct batch_id *last = find_author(state, head->id.node);
    if (last && last->incarnation > head->id.incarnation)
        return false;
    if (head->id.number != max_u64(state_last_batch(state, head->id.node, head->id.incarnation) + 1, head->oldest))
        return false;
    if (!last)
        last = RING_PUSH(&state->authors, struct batch_id);
    *last = head->id;
    return true;
}

void state_become(struct state *state, const struct state *goal)
{
    ring_deinit(&state->authors);
    for (size_t i = 0; i < goal->authors.count; i++)
        *RING_PUSH(&state->authors, struct batch_id) = *RING_AT(&goal->authors, struct batch_id, i);
    tables_become(&state->tables, &goal->tables);
}

static void put_record(struct buf *out, const struct record *record)
{
    buf_u8(out, record->table);
    buf_u8(out, record->while_used);
    buf_u64(out, record->view.created);
    buf_u64(out, record->view.version);
    for (size_t i = 0; i < MNESIA_PARENTS; i++)
        buf_u64(out, record->parents[i] ? record->parents[i]->view.created : 0);
    buf_longstr(out, record->view.key);
    buf_longstr(out, record->view.value);
}

struct blob *state_encode(const struct state *state, const struct journal_point *point)
{
    struct buf part = {0};
    buf_u8(&part, IMAGE_VERSION);
    buf_u64(&part, point->index);
    buf_u64(&part, point->term);
    roster_encode(&point->roster, &part);
    buf_u32(&part, state->authors.count);
    for (size_t i = 0; i < state->authors.count; i++)
        put_id(&part, RING_AT(&state->authors, struct batch_id, i));
    buf_u64(&part, state->tables.stamp);

    /* Filled piece by piece, so that a large image is never in memory twice. */
    struct blob *image = blob_new(part.size + state->tables.bytes);
    ASSERT(image);
    size_t filled = 0;
    const struct record *record = NULL;
    do {
        if (record)
            put_record(&part, record);
        ASSERT(part.size <= image->size - filled);
        memcpy(image->data + filled, part.data, part.size);
        filled += part.size;
        part.size = 0;
    } while ((record = tables_younger(&state->tables, record)));
    ASSERT(filled == image->size);
    buf_deinit(&part);
    return image;
}

static void read_record(struct cursor *c, const struct idmap *by_stamp, struct record *out)
{
    *out = (struct record){.table = cursor_u8(c)};
    out->while_used = cursor_u8(c) != 0;
    out->view.created = cursor_u64(c);
    out->view.version = cursor_u64(c);
    for (size_t i = 0; i < MNESIA_PARENTS; i++) {
        uint64_t stamp = cursor_u64(c);
        out->parents[i] = stamp ? idmap_get(by_stamp, stamp) : NULL;
        if (stamp && !out->parents[i])
            cursor_fail(c);
    }
    out->view.key = cursor_longstr(c);
    out->view.value = cursor_longstr(c);
}

static void read_records(struct cursor *c, struct tables *tables)
{
    struct idmap by_stamp = {0};
    for (uint64_t youngest = 0; cursor_left(c);) {
        struct record model;
        read_record(c, &by_stamp, &model);
        const struct mnesia_record *view = &model.view;
        if (cursor_ok(c) && tables_number_valid(model.table) && view->created > youngest &&
            view->version >= view->created && view->version <= tables->stamp &&
            !tables_find(tables, model.table, view->key))
            idmap_put(&by_stamp, view->created, tables_create(tables, &model));
        else
            cursor_fail(c);
        youngest = view->created;
    }
    idmap_deinit(&by_stamp);
}

bool state_decode(struct state *state, struct journal_point *point, struct slice image)
{
    struct cursor c = cursor_over(image);
    if (cursor_u8(&c) != IMAGE_VERSION)
        return false;
    point->index = raft_read_count(&c);
    point->term = raft_read_count(&c);
    roster_decode(&c, &point->roster);
    for (uint32_t left = cursor_u32(&c); left && cursor_ok(&c); left--)
        *RING_PUSH(&state->authors, struct batch_id) = read_id(&c);
    state->tables.stamp = raft_read_count(&c);
    read_records(&c, &state->tables);
    return cursor_ok(&c) && point->index && point->term;
}
