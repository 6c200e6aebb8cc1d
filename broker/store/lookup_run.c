#include "broker/store/lookup_run.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

enum {
    RUN_VERSION = 1,
    FOOTER_BYTES = 2 * sizeof(uint64_t), /* Ends each block and the trailer: a count of postings, and a checksum. */
    BLOCK_POSTINGS = (DISK_BLOCK - FOOTER_BYTES) / sizeof(struct posting),
    GUESSES = 3, /* Hashes are spread evenly unless many messages share a term. Then a search falls back on halving. */
    SEARCH_POSTINGS = 1024,
    MERGE_STEP_POSTINGS = 1 << 16,
    MERGE_AHEAD_BYTES = 128 << 10,
};

struct run_name run_name(const struct run_file *run)
{
    struct run_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64 ".lookup%d", run->key.queue,
                   run->key.copy, run->serial, RUN_VERSION);
    return name;
}

bool run_parse_name(const char *name, struct run_file *out)
{
    *out = (struct run_file){0};
    uint64_t *numbers[] = {&out->key.queue, &out->key.copy, &out->serial};
    const char *rest = name;
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        char *end;
        *numbers[i] = strtoull(rest, &end, 16);
        rest = end + (*end == '-');
    }
    return strcmp(name, run_name(out).text) == 0;
}

/* Without a branch, which a merge would mispredict every other time. */
static inline bool precedes(struct posting a, struct posting b)
{
    return (a.hash < b.hash) | ((a.hash == b.hash) & (a.id < b.id));
}

static uint64_t block_count(const struct run_file *run)
{
    return run->postings / BLOCK_POSTINGS + (run->postings % BLOCK_POSTINGS != 0);
}

/* Of a block or the trailer, whose last eight bytes are the checksum's place. */
static uint64_t checksum(const struct run_file *run, uint64_t block, struct slice part)
{
    return XXH3_64bits_withSeed(part.data, part.size - sizeof(uint64_t), run->serial + run->scheme + block);
}

static bool is_sound(const struct run_file *run, uint64_t block, struct slice part)
{
    struct cursor c = cursor_over(part);
    cursor_skip(&c, part.size - sizeof(uint64_t));
    return cursor_u64(&c) == checksum(run, block, part);
}

static int read_trailer(struct file *file, struct run_file *run, struct ranges *ids)
{
    uint64_t count = 0;
    int status = file_read(file, file->bytes - FOOTER_BYTES, &count, sizeof count, 0);
    run->postings = be64toh(count);
    if (status || block_count(run) >= file->bytes / DISK_BLOCK)
        return FILE_CORRUPT;
    uint64_t offset = block_count(run) * DISK_BLOCK;
    struct blob *trailer = blob_new(file->bytes - offset);
    if (!trailer)
        return ENOMEM;
    struct cursor c = cursor_over(blob_slice(trailer));
    if (file_read(file, offset, trailer->data, trailer->size, 0) == 0 &&
        is_sound(run, block_count(run), blob_slice(trailer)))
        ranges_decode(&c, ids);
    else
        cursor_fail(&c);
    blob_unref(trailer);
    return cursor_ok(&c) ? 0 : FILE_CORRUPT;
}

int run_load(struct disk *disk, struct run_file *run, struct ranges *ids)
{
    struct file file;
    file_init(&file, disk);
    int status = file_open(&file, run_name(run).text, DISK_EXISTING);
    if (!status)
        status = read_trailer(&file, run, ids);
    file_deinit(&file);
    return status;
}

/* A place in a run. After a failure it is at the end. */
struct source {
    struct run_file run;
    struct file file;
    uint64_t ahead_bytes, next_block;
    int status;
    size_t at, count;
    struct posting postings[BLOCK_POSTINGS];
};

static void read_block(struct source *source, uint64_t block)
{
    source->at = source->count = 0;
    source->next_block = block + 1;
    if (source->status || block >= block_count(&source->run))
        return;
    uint8_t bytes[DISK_BLOCK];
    uint64_t offset = block * DISK_BLOCK;
    source->status = file_read(&source->file, offset, bytes, sizeof bytes, offset + source->ahead_bytes);
    if (!source->status && !is_sound(&source->run, block, slice_of(bytes, sizeof bytes)))
        source->status = FILE_CORRUPT;
    if (source->status)
        return;
    struct cursor c = cursor_over(slice_of(bytes, sizeof bytes));
    source->count = min_u64(source->run.postings - block * BLOCK_POSTINGS, BLOCK_POSTINGS);
    for (size_t i = 0; i < source->count; i++) {
        source->postings[i].hash = cursor_u64(&c);
        source->postings[i].id = cursor_u64(&c);
    }
}

/* NULL at the end. */
static inline const struct posting *current(const struct source *source)
{
    return source->at < source->count ? &source->postings[source->at] : NULL;
}

static inline void advance(struct source *source)
{
    if (++source->at == source->count)
        read_block(source, source->next_block);
}

/* Goes to the first posting that is not below the target. */
static void seek(struct source *source, struct posting target)
{
    uint64_t low = 0, high = block_count(&source->run);
    uint64_t low_hash = 0, high_hash = UINT64_MAX;
    for (unsigned reads = 0; low < high; reads++) {
        double part = reads < GUESSES ? (double)(target.hash - low_hash) / ((double)(high_hash - low_hash) + 1) : 0.5;
        uint64_t block = min_u64(low + (uint64_t)(part * (double)(high - low)), high - 1);
        read_block(source, block);
        if (!source->count)
            return;
        if (precedes(source->postings[source->count - 1], target)) {
            low = block + 1;
            low_hash = source->postings[source->count - 1].hash;
        } else if (precedes(target, source->postings[0])) {
            high = block;
            high_hash = source->postings[0].hash;
        } else {
            low = high = block;
        }
    }
    if (source->next_block != low + 1)
        read_block(source, low);
    while (current(source) && precedes(*current(source), target))
        advance(source);
}

int run_search(struct disk *disk, const struct run_file *run, struct posting from, struct ranges *ids, uint64_t *last)
{
    struct source source = {.run = *run};
    file_init(&source.file, disk);
    source.status = file_open(&source.file, run_name(run).text, DISK_CACHED);
    seek(&source, from);
    size_t taken = 0;
    for (const struct posting *at; (at = current(&source)) && at->hash == from.hash; advance(&source)) {
        ranges_add(ids, at->id, at->id);
        if (++taken == SEARCH_POSTINGS) {
            *last = min_u64(*last, at->id);
            break;
        }
    }
    file_deinit(&source.file);
    return source.status;
}

/* A run that is being written. */
struct sink {
    struct run_file run; /* It counts the postings so far. */
    struct file file;
    struct buf part; /* The next block, or the trailer. */
    uint64_t blocks;
};

static int sink_open(struct sink *sink, struct disk *disk, const struct run_file *run)
{
    *sink = (struct sink){.run = *run};
    sink->run.postings = 0;
    file_init(&sink->file, disk);
    file_begin_write(&sink->file, 0);
    return file_open(&sink->file, run_name(run).text, DISK_CREATE);
}

static void end_part(struct sink *sink)
{
    struct buf *part = &sink->part;
    size_t size = disk_round_up(part->size + FOOTER_BYTES);
    memset(buf_reserve(part, size - part->size), 0, size - part->size);
    part->size = size - FOOTER_BYTES;
    buf_u64(part, sink->run.postings);
    buf_u64(part, checksum(&sink->run, sink->blocks++, slice_of(part->data, size)));
    file_put(&sink->file, buf_slice(part));
    part->size = 0;
}

static inline void sink_put(struct sink *sink, struct posting posting)
{
    buf_u64(&sink->part, posting.hash);
    buf_u64(&sink->part, posting.id);
    sink->run.postings++;
    if (sink->part.size == DISK_BLOCK - FOOTER_BYTES)
        end_part(sink);
}

static int sink_finish(struct sink *sink, const struct ranges *ids)
{
    if (sink->part.size)
        end_part(sink);
    ranges_encode(ids, &sink->part);
    end_part(sink);
    return file_end_write(&sink->file, 0);
}

static void sink_deinit(struct sink *sink)
{
    file_deinit(&sink->file);
    buf_deinit(&sink->part);
}

static int compare(const void *a, const void *b)
{
    const struct posting *one = a, *other = b;
    return precedes(*other, *one) - precedes(*one, *other);
}

/* A sorted copy. Dealing by the first bits of the hash leaves little to compare. */
static struct posting *sort(const struct posting *postings, size_t count)
{
    int shift = __builtin_clzll(count | 1);
    size_t buckets = (UINT64_MAX >> shift) + 1;
    uint32_t *next = xcalloc(buckets + 1, sizeof *next);
    struct posting *sorted = xmalloc((count + 1) * sizeof *sorted);
    for (size_t i = 0; i < count; i++)
        next[(postings[i].hash >> shift) + 1]++;
    for (size_t i = 0; i < buckets; i++)
        next[i + 1] += next[i];
    for (size_t i = 0; i < count; i++)
        sorted[next[postings[i].hash >> shift]++] = postings[i];
    for (size_t i = 1; i < count; i++) {
        if (!precedes(sorted[i], sorted[i - 1]))
            continue;
        size_t bucket = sorted[i].hash >> shift, first = bucket ? next[bucket - 1] : 0;
        qsort(&sorted[first], next[bucket] - first, sizeof *sorted, compare);
    }
    free(next);
    return sorted;
}

int run_write(struct disk *disk, const struct run_file *run, const struct posting *postings, const struct ranges *ids)
{
    struct sink sink;
    int status = sink_open(&sink, disk, run);
    if (!status) {
        struct posting *sorted = sort(postings, run->postings);
        for (size_t i = 0; i < run->postings; i++)
            sink_put(&sink, sorted[i]);
        free(sorted);
        status = sink_finish(&sink, ids);
    }
    sink_deinit(&sink);
    return status;
}

struct run_merge {
    struct disk *disk;
    struct run_file *output;
    const struct ranges *ids;
    bool opened;
    struct sink sink;
    size_t count;
    struct source sources[RUN_MERGE_WIDTH];
};

struct run_merge *run_merge_new(struct disk *disk, struct run_file *output, const struct ranges *ids)
{
    struct run_merge *merge = xcalloc(1, sizeof *merge);
    merge->disk = disk;
    merge->output = output;
    merge->ids = ids;
    file_init(&merge->sink.file, disk);
    return merge;
}

void run_merge_add(struct run_merge *merge, const struct run_file *input)
{
    ASSERT(merge->count < RUN_MERGE_WIDTH);
    struct source *source = &merge->sources[merge->count++];
    source->run = *input;
    source->ahead_bytes = MERGE_AHEAD_BYTES;
    file_init(&source->file, merge->disk);
}

static int open_merge(struct run_merge *merge)
{
    merge->opened = true;
    for (struct source *source = merge->sources; source < merge->sources + merge->count; source++) {
        source->status = file_open(&source->file, run_name(&source->run).text, DISK_EXISTING);
        read_block(source, 0);
    }
    return sink_open(&merge->sink, merge->disk, merge->output);
}

static inline struct posting head_of(const struct source *source)
{
    return current(source) ? *current(source) : (struct posting){UINT64_MAX, UINT64_MAX};
}

/* Plays the heads off in pairs. */
static inline size_t lowest(const struct posting heads[RUN_MERGE_WIDTH])
{
    size_t best[RUN_MERGE_WIDTH];
#pragma GCC unroll 8
    for (size_t i = 0; i < RUN_MERGE_WIDTH; i++)
        best[i] = i;
#pragma GCC unroll 8
    for (size_t i = RUN_MERGE_WIDTH - 1; i > 0; i--) {
        size_t rival = (i - 1) / 2;
        best[rival] += (best[i] - best[rival]) * precedes(heads[best[i]], heads[best[rival]]);
    }
    return best[0];
}

int run_merge_step(struct run_merge *merge)
{
    int status = merge->opened ? merge->sink.file.write_status : open_merge(merge);
    if (status)
        return status;
    struct posting heads[RUN_MERGE_WIDTH];
    for (size_t i = 0; i < RUN_MERGE_WIDTH; i++)
        heads[i] = head_of(&merge->sources[i]);
    size_t left = MERGE_STEP_POSTINGS;
    for (size_t i; left && current(&merge->sources[i = lowest(heads)]); left--) {
        if (ranges_contain(merge->ids, heads[i].id))
            sink_put(&merge->sink, heads[i]);
        advance(&merge->sources[i]);
        heads[i] = head_of(&merge->sources[i]);
    }
    for (size_t i = 0; i < merge->count; i++)
        if (merge->sources[i].status)
            return FILE_CORRUPT;
    merge->output->postings = merge->sink.run.postings;
    return left ? sink_finish(&merge->sink, merge->ids) : EAGAIN;
}

void run_merge_free(struct run_merge *merge)
{
    for (size_t i = 0; i < merge->count; i++)
        file_deinit(&merge->sources[i].file);
    sink_deinit(&merge->sink);
    free(merge);
}
