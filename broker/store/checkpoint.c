#include "broker/store/checkpoint.h"

#include "broker/store/page.h"
#include "broker/store/records.h"

const char *checkpoint_name(unsigned copy)
{
    return copy ? "checkpoint.1" : "checkpoint.0";
}

static void count_use(void *owner, struct use use)
{
    const struct backlog *backlog = owner;
    struct segment *segment = segments_find(&backlog->store->segments, use.place);
    if (!segment)
        return;
    segment->used_bytes += use.bytes;
    segment->lasting_bytes += backlog->lasting ? use.bytes : 0;
}

static void describe_page(void *records, const struct page *page)
{
    page_each_use(page, count_use, page->backlog);
    if (page->index)
        records_index(records, page, page->index);
    struct bits logged = bits_and(page->resident, page->logged);
    records_slots(records, page, &logged);
}

static void describe_backlog(struct backlog *backlog, struct records *records)
{
    if (backlog->damaged)
        records_damage(records, backlog);
    shelf_each_page(backlog, describe_page, records);
    if (records->selected == backlog) /* Some of it is stored. */
        records_arrivals(records, backlog);
}

void checkpoint_take(struct store *store, struct checkpoint_head head, struct frame *out)
{
    struct records records = {0};
    buf_u64(&records.bytes, head.salt);
    buf_u64(&records.bytes, head.generation);
    buf_u8(&records.bytes, head.clean);
    size_t damaged = buf_open_length(&records.bytes);
    for (size_t i = 0; i < store->segments.count; i++) {
        struct segment *segment = &store->segments.items[i];
        segment->used_bytes = segment->lasting_bytes = 0;
        if (segment->damaged)
            buf_u64(&records.bytes, segment->base);
    }
    buf_close_length(&records.bytes, damaged);

    records_loss(&records, store->loss);
    size_t position = 0;
    for (struct backlog *backlog; (backlog = map_next(&store->backlogs, &position));)
        describe_backlog(backlog, &records);
    *out = (struct frame){.position = store->end, .records = records.bytes};
}

int checkpoint_write(struct frame *frame, struct file *file, unsigned *first)
{
    for (unsigned i = 0; i < CHECKPOINT_COPIES; i++) {
        int status = file_open(file, checkpoint_name(*first), DISK_CREATE);
        bool created = !status && !file->bytes;
        if (!status)
            status = frame_write(frame, file, 0, 0, 0);
        file_close(file);
        if (!status && created)
            status = file->disk->sync_directory(file->disk);
        if (status)
            return status;
        *first = (*first + 1) % CHECKPOINT_COPIES;
    }
    return 0;
}

struct checkpoint_head checkpoint_decode_head(struct cursor *c)
{
    struct checkpoint_head head;
    head.salt = cursor_u64(c);
    head.generation = cursor_u64(c);
    head.clean = cursor_u8(c) != 0;
    return head;
}

bool checkpoint_apply(struct store *store, struct cursor *c)
{
    struct cursor damaged = cursor_over(cursor_longstr(c));
    while (cursor_left(&damaged)) {
        struct segment *segment = segments_find(&store->segments, cursor_u64(&damaged));
        if (segment)
            segment->damaged = true;
    }
    return cursor_ok(c) && cursor_ok(&damaged) && records_apply(store, cursor_rest(c));
}
