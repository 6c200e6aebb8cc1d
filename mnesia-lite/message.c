#include "mnesia-lite/message.h"

enum { FLAG_OK = 1, FLAG_RAM = 2, MAX_FIELDS = 11 };

#define FIELD(name) offsetof(struct raft_message, name)

/* The numbers that follow the type, flags and life. A list ends at the first zero, which is no number's offset. */
static const uint8_t LAYOUTS[][MAX_FIELDS] = {
    [RAFT_PRE_VOTE] = {FIELD(term), FIELD(index), FIELD(index_term)},
    [RAFT_PRE_VOTE_REPLY] = {FIELD(term)},
    [RAFT_VOTE] = {FIELD(term), FIELD(index), FIELD(index_term)},
    [RAFT_VOTE_REPLY] = {FIELD(term)},
    [RAFT_APPEND] = {FIELD(term), FIELD(index), FIELD(index_term), FIELD(commit), FIELD(settled), FIELD(round),
                     FIELD(sent_ms), FIELD(echo_ms), FIELD(lease_ms), FIELD(lease_floor)},
    [RAFT_SNAPSHOT] = {FIELD(term), FIELD(index), FIELD(index_term), FIELD(offset), FIELD(total), FIELD(round),
                       FIELD(sent_ms)},
    [RAFT_ACK] = {FIELD(term), FIELD(index), FIELD(stored), FIELD(applied), FIELD(offset), FIELD(round), FIELD(sent_ms),
                  FIELD(echo_ms)},
    [RAFT_TAKE_OVER] = {FIELD(term)},
    [RAFT_PROPOSE] = {FIELD(term)},
};

uint64_t raft_read_count(struct cursor *c)
{
    uint64_t count = cursor_u64(c);
    if (count >> 62)
        cursor_fail(c);
    return count;
}

void raft_message_encode(const struct raft_message *message, struct buf *out)
{
    buf_u8(out, message->type);
    buf_u8(out, (uint8_t)((message->ok ? FLAG_OK : 0) | (message->ram ? FLAG_RAM : 0)));
    buf_u64(out, message->life);
    for (const uint8_t *field = LAYOUTS[message->type]; *field; field++) {
        uint64_t number;
        memcpy(&number, (const char *)message + *field, sizeof number);
        buf_u64(out, number);
    }
    buf_put(out, message->data);
}

void raft_entry_encode(const struct journal_entry *entry, struct buf *out)
{
    buf_u64(out, entry->term);
    buf_u8(out, entry->kind);
    buf_longstr(out, blob_slice(entry->data));
}

struct raft_wire_entry raft_entry_decode(struct cursor *c)
{
    struct raft_wire_entry entry = {.term = cursor_u64(c)};
    entry.kind = cursor_u8(c);
    entry.data = cursor_longstr(c);
    return entry;
}

static bool entries_valid(const struct raft_message *append)
{
    struct cursor c = cursor_over(append->data);
    for (uint64_t term = append->index_term; cursor_left(&c);) {
        struct raft_wire_entry entry = raft_entry_decode(&c);
        if (entry.term < term || entry.term > append->term || !journal_entry_valid(entry.kind, entry.data))
            return false;
        term = entry.term;
    }
    return cursor_ok(&c);
}

bool raft_message_decode(struct slice bytes, struct raft_message *out)
{
    struct cursor c = cursor_over(bytes);
    *out = (struct raft_message){.type = cursor_u8(&c)};
    uint8_t flags = cursor_u8(&c);
    out->ok = flags & FLAG_OK;
    out->ram = flags & FLAG_RAM;
    out->life = cursor_u64(&c);
    if (!out->type || out->type >= COUNT_OF(LAYOUTS) || !out->life)
        return false;
    for (const uint8_t *field = LAYOUTS[out->type]; *field; field++) {
        uint64_t number = raft_read_count(&c);
        memcpy((char *)out + *field, &number, sizeof number);
    }
    out->data = cursor_rest(&c);
    if (!cursor_ok(&c) || out->index_term > out->term)
        return false;
    switch (out->type) {
    case RAFT_APPEND:
        return out->index_term && entries_valid(out);
    case RAFT_SNAPSHOT:
        return out->index_term && out->offset + out->data.size <= out->total;
    default:
        return out->type == RAFT_PROPOSE || !out->data.size;
    }
}
