#include "mnesia-lite/roster.h"

static size_t position_of(const struct roster *roster, uint64_t node)
{
    size_t at = 0;
    while (at < roster->count && roster->seats[at].node != node)
        at++;
    return at;
}

const struct seat *roster_find(const struct roster *roster, uint64_t node)
{
    size_t at = position_of(roster, node);
    return at < roster->count ? &roster->seats[at] : NULL;
}

bool roster_votes(const struct roster *roster, uint64_t node, uint64_t life)
{
    const struct seat *seat = roster_find(roster, node);
    return seat && life && seat->life == life;
}

size_t roster_voters(const struct roster *roster)
{
    size_t voters = 0;
    for (size_t i = 0; i < roster->count; i++)
        voters += roster->seats[i].life != 0;
    return voters;
}

size_t roster_majority(const struct roster *roster)
{
    return roster_voters(roster) / 2 + 1;
}

void roster_put(struct roster *roster, struct seat seat)
{
    size_t at = position_of(roster, seat.node);
    ASSERT(at < REPLICA_MAX_SEATS);
    roster->seats[at] = seat;
    roster->count += at == roster->count;
}

void roster_remove(struct roster *roster, uint64_t node)
{
    size_t at = position_of(roster, node);
    if (at == roster->count)
        return;
    roster->count--;
    memmove(&roster->seats[at], &roster->seats[at + 1], (roster->count - at) * sizeof roster->seats[0]);
}

void roster_encode(const struct roster *roster, struct buf *out)
{
    buf_u8(out, (uint8_t)roster->count);
    for (size_t i = 0; i < roster->count; i++) {
        buf_u64(out, roster->seats[i].node);
        buf_u64(out, roster->seats[i].life);
        buf_u8(out, roster->seats[i].ram);
    }
}

void roster_decode(struct cursor *c, struct roster *out)
{
    out->count = 0;
    for (size_t left = cursor_u8(c); left && cursor_ok(c); left--) {
        struct seat seat = {.node = cursor_u64(c)};
        seat.life = cursor_u64(c);
        seat.ram = cursor_u8(c) != 0;
        if (!seat.node || out->count == REPLICA_MAX_SEATS || roster_find(out, seat.node))
            cursor_fail(c);
        else
            roster_put(out, seat);
    }
    if (!roster_voters(out))
        cursor_fail(c);
}
