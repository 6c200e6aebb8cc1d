/* Recovers from records that pass their checksums but say anything, then uses what was recovered.
 * The first byte chooses whether the rest is a checkpoint's contents or a frame's records. */
#include "broker/store/checkpoint.h"
#include "tests/store/rig.h"

enum { SALT = 7, MOST_READS = 20 };

static void write_frame(struct rig *rig, const char *name, uint64_t salt, struct frame *frame)
{
    struct file file;
    file_init(&file, rig->options.disk);
    EXPECT(rig, !file_open(&file, name, DISK_CREATE) && !frame_write(frame, &file, 0, salt, 0));
    file_deinit(&file);
    frame_deinit(frame);
}

static void write_store(struct rig *rig, bool in_checkpoint, struct slice input)
{
    struct frame checkpoint = {0};
    buf_u64(&checkpoint.records, SALT);
    buf_u64(&checkpoint.records, 1);
    buf_u8(&checkpoint.records, false);
    buf_put(&checkpoint.records, in_checkpoint ? input : SLICE("\0\0\0\0"));
    write_frame(rig, checkpoint_name(0), 0, &checkpoint);

    /* Records can name the input itself as a message or an index. */
    struct frame frame = {0};
    struct blob *body = blob_copy(slice_of(input.data, min_u64(input.size, 18)));
    ASSERT(body);
    frame_add_body(&frame, body);
    blob_unref(body);
    if (!in_checkpoint)
        buf_put(&frame.records, input);
    write_frame(rig, segment_name(0).text, SALT, &frame);
}

static void use_backlog(struct rig *rig, struct backlog *backlog)
{
    struct entry entry;
    for (unsigned reads = 0; reads < MOST_READS && rig_read(rig, backlog, 0, &entry) == ENTRY_FOUND; reads++)
        backlog_hold(backlog, entry.id, entry.id);
    backlog_count_delivery(backlog, 0, UINT64_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor c = cursor_over(slice_of(data, size));
    bool in_checkpoint = cursor_u8(&c) & 1;
    struct rig rig;
    rig_init(&rig, 1, 0, 20000);
    write_store(&rig, in_checkpoint, cursor_rest(&c));
    if (rig_try_open(&rig)) {
        size_t position = 0;
        for (struct backlog *backlog; (backlog = map_next(&rig.store->backlogs, &position));)
            use_backlog(&rig, backlog_open(rig.store, backlog->key, rig_count_load, &rig));
        rig_settle(&rig);
        rig_close(&rig);
        rig_open(&rig); /* Whatever it accepted, what it writes itself must be sound. */
    }
    rig_deinit(&rig);
    return 0;
}
