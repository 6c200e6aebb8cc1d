#include "cluster/mirror_origins.h"

#include <stdlib.h>

struct origin_record {
    uint64_t session, last;
    struct ranges refused[ORIGIN_VERDICTS];
};

static void record_deinit(struct origin_record *record)
{
    for (size_t i = 0; i < ORIGIN_VERDICTS; i++)
        ranges_deinit(&record->refused[i]);
}

void origins_deinit(struct origins *table)
{
    for (size_t i = 0; i < table->count; i++)
        record_deinit(&table->records[i]);
    free(table->records);
    *table = (struct origins){0};
}

static struct origin_record *find(const struct origins *table, uint64_t session)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->records[i].session == session)
            return &table->records[i];
    return NULL;
}

static struct origin_record *find_or_add(struct origins *table, uint64_t session)
{
    struct origin_record *record = find(table, session);
    if (LIKELY(record))
        return record;
    table->records = xrealloc(table->records, (table->count + 1) * sizeof *record);
    record = &table->records[table->count++];
    *record = (struct origin_record){.session = session};
    return record;
}

void origins_record(struct origins *table, struct origin origin, uint8_t verdict)
{
    if (!origin.session)
        return;
    struct origin_record *record = find_or_add(table, origin.session);
    record->last = max_u64(record->last, origin.number);
    if (LIKELY(!verdict))
        return;
    struct ranges *refused = &record->refused[verdict - 1];
    ranges_add(refused, origin.number, origin.number);
    if (origin.number > ORIGIN_WINDOW)
        ranges_remove(refused, 0, origin.number - ORIGIN_WINDOW - 1);
}

bool origins_find(const struct origins *table, struct origin origin, uint8_t *verdict)
{
    const struct origin_record *record = find(table, origin.session);
    if (!record || origin.number > record->last)
        return false;
    *verdict = 0;
    for (size_t i = 0; i < ORIGIN_VERDICTS; i++)
        if (ranges_contain(&record->refused[i], origin.number))
            *verdict = (uint8_t)(i + 1);
    return true;
}

void origins_retain(struct origins *table, bool (*alive)(const void *context, uint64_t session), const void *context)
{
    for (size_t i = table->count; i-- > 0;) {
        if (alive(context, table->records[i].session))
            continue;
        record_deinit(&table->records[i]);
        table->records[i] = table->records[--table->count];
    }
}

void origins_encode(const struct origins *table, struct buf *out)
{
    buf_u8(out, (uint8_t)table->count);
    for (size_t i = 0; i < table->count; i++) {
        buf_u64(out, table->records[i].session);
        buf_u64(out, table->records[i].last);
        for (size_t verdict = 0; verdict < ORIGIN_VERDICTS; verdict++)
            ranges_encode(&table->records[i].refused[verdict], out);
    }
}

void origins_decode(struct cursor *c, struct origins *table)
{
    for (size_t left = cursor_u8(c); left > 0 && cursor_ok(c); left--) {
        struct origin_record *record = find_or_add(table, cursor_u64(c));
        record->last = cursor_u64(c);
        for (size_t verdict = 0; verdict < ORIGIN_VERDICTS; verdict++)
            ranges_decode(c, &record->refused[verdict]);
    }
}
