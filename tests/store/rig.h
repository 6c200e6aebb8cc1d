/* A store on the fake loop and the fake disk, and messages whose every byte follows from a number. */
#pragma once
#include "broker/store/backlog.h"
#include "tests/store/fake_loop.h"
#include "tests/support/fake_disk.h"

#include <inttypes.h>

enum { RIG_MAX_PASSES = 200000 };

/* Unlike Check's assertions, it costs nothing while it holds. */
#define EXPECT(rig, condition) ((condition) ? (void)0 : rig_fail(rig, #condition, __FILE__, __LINE__))

struct rig {
    uint64_t seed;
    struct loop loop;
    struct fake_disk *disk;
    struct store_options options;
    struct log log;
    char *logged;
    size_t logged_bytes;
    struct error error;
    struct store *store;
    uint64_t loads; /* Calls of on_loaded. */
};

static inline _Noreturn void rig_fail(struct rig *rig, const char *condition, const char *file, int line)
{
    (void)fflush(rig->log.file);
    (void)fprintf(stderr, "%s%s\nSEED=%" PRIu64 "\n", rig->logged, rig->error.text, rig->seed);
    assert_failed(condition, file, line);
}

static inline bool rig_try_open(struct rig *rig)
{
    rig->store = store_open(&rig->loop, &rig->log, &rig->options, &rig->error);
    return rig->store != NULL;
}

static inline void rig_open(struct rig *rig)
{
    EXPECT(rig, rig_try_open(rig));
}

static inline void rig_init(struct rig *rig, uint64_t seed, size_t segment_bytes, size_t cache_bytes)
{
    *rig = (struct rig){.seed = seed, .disk = fake_disk_new(seed)};
    fake_loop_init(&rig->loop, seed);
    rig->options = (struct store_options){"fake", segment_bytes, cache_bytes, fake_disk_interface(rig->disk)};
    rig->log = (struct log){open_memstream(&rig->logged, &rig->logged_bytes), .level = LOG_LEVEL_INFO};
    ASSERT(rig->log.file);
}

static inline void rig_close(struct rig *rig)
{
    if (rig->store)
        store_close(rig->store);
    rig->store = NULL;
}

static inline void rig_deinit(struct rig *rig)
{
    rig_close(rig);
    fake_disk_free(rig->disk);
    (void)fclose(rig->log.file);
    free(rig->logged);
}

static inline void rig_crash(struct rig *rig, bool power_lost)
{
    fake_disk_die_at(rig->disk, 0);
    rig_close(rig);
    fake_disk_restart(rig->disk, power_lost);
}

static inline bool rig_has_logged(struct rig *rig, const char *text)
{
    (void)fflush(rig->log.file);
    return strstr(rig->logged, text) != NULL;
}

static inline void rig_count_load(void *owner)
{
    ((struct rig *)owner)->loads++;
}

static inline struct backlog *rig_backlog(struct rig *rig, uint64_t queue)
{
    return backlog_open(rig->store, (struct backlog_key){queue, 1}, rig_count_load, rig);
}

/* Runs until the store has nothing more to do, which must happen. */
static inline void rig_settle(struct rig *rig)
{
    for (unsigned passes = 0; fake_loop_pass(&rig->loop, 10); passes++)
        EXPECT(rig, passes < RIG_MAX_PASSES);
}

static inline enum ticket_state rig_await(struct rig *rig, uint64_t ticket)
{
    for (unsigned passes = 0; store_ticket_state(rig->store, ticket) == TICKET_PENDING; passes++) {
        EXPECT(rig, passes < RIG_MAX_PASSES);
        fake_loop_pass(&rig->loop, 1);
    }
    return store_ticket_state(rig->store, ticket);
}

/* Id zero peeks. Asks again only when called back, as a queue does. */
static inline enum entry_read rig_read(struct rig *rig, struct backlog *backlog, uint64_t id, struct entry *out)
{
    for (unsigned passes = 0;;) {
        enum entry_read result = id ? backlog_read(backlog, id, out) : backlog_peek(backlog, out);
        if (result != ENTRY_LOADING || fake_disk_dead(rig->disk))
            return result;
        for (uint64_t loads = rig->loads; rig->loads == loads && !fake_disk_dead(rig->disk); passes++) {
            EXPECT(rig, passes < RIG_MAX_PASSES);
            fake_loop_pass(&rig->loop, 1);
        }
    }
}

static inline uint64_t rig_word(uint64_t serial, size_t offset)
{
    return offset ? (serial + offset) * UINT64_C(0x9E3779B97F4A7C15) : serial;
}

static inline struct blob *rig_message(uint64_t serial, size_t size)
{
    ASSERT(size >= sizeof serial);
    struct blob *message = blob_new(size);
    ASSERT(message);
    for (size_t at = 0; at < size; at += sizeof serial) {
        uint64_t word = rig_word(serial, at);
        memcpy(message->data + at, &word, min_u64(sizeof word, size - at));
    }
    return message;
}

/* The number that the message was made from, having checked all of it. */
static inline uint64_t rig_serial(struct rig *rig, const struct blob *message)
{
    uint64_t serial;
    EXPECT(rig, message->size >= sizeof serial);
    memcpy(&serial, message->data, sizeof serial);
    struct blob *expected = rig_message(serial, message->size);
    EXPECT(rig, slice_equal(blob_slice(message), blob_slice(expected)));
    blob_unref(expected);
    return serial;
}
