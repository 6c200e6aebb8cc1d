#include "broker/bridge/cargo.h"
#include "tests/common/dice.h"
#include "tests/support/suite.h"

enum { SEEDS = 200, DELIVERIES = 300, MOST_PUBLISHES = 20 * DELIVERIES };

/* A source and a destination that remember everything. A message's body is its delivery tag. */
struct world {
    struct cargo cargo;
    unsigned seed;
    uint64_t delivered, published, moved, wanted;
    bool done[DELIVERIES + 1];
    uint64_t awaited[MOST_PUBLISHES + 1]; /* By confirm number: the tag, or zero once it is answered. */
};

static void deliver(struct world *w)
{
    uint64_t tag = ++w->delivered;
    w->done[tag] = roll(&w->seed, 5) == 0;
    w->wanted += !w->done[tag];
    cargo_add(&w->cargo, tag,
              w->done[tag] ? NULL : message_encode(NULL, &(struct message){.body = slice_of(&tag, sizeof tag)}));
}

static void publish(struct world *w)
{
    uint64_t tag;
    memcpy(&tag, cargo_next(&w->cargo).body.data, sizeof tag);
    ck_assert(!w->done[tag] && w->published < MOST_PUBLISHES);
    w->awaited[++w->published] = tag;
    ck_assert_uint_eq(w->published, w->cargo.past_confirms + w->cargo.sent);
}

/* The number may be one that was answered before. */
static void confirm(struct world *w)
{
    uint64_t number = w->published - roll(&w->seed, min_u64(w->published, w->cargo.sent + 2));
    bool multiple = roll(&w->seed, 3) == 0, accepted = roll(&w->seed, 6) > 0;
    for (uint64_t each = multiple ? 1 : number; each <= number; each++) {
        w->done[w->awaited[each]] |= accepted;
        w->awaited[each] = 0;
    }
    w->moved += cargo_confirm(&w->cargo, number, multiple, accepted);
}

START_TEST(only_what_was_confirmed_is_acknowledged_and_all_is_in_the_end)
{
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        struct world w = {.seed = seed};
        uint64_t checked = 0;
        while (w.delivered < DELIVERIES || w.cargo.items.count) {
            size_t choice = roll(&w.seed, 5);
            if (choice == 0 && w.delivered < DELIVERIES)
                deliver(&w);
            else if (choice <= 2 && cargo_has_next(&w.cargo))
                publish(&w);
            else if (choice == 3 && w.cargo.awaited)
                confirm(&w);
            else if (w.cargo.refused && !w.cargo.awaited)
                cargo_retry(&w.cargo);
            for (; checked < w.cargo.safe_tag; checked++)
                ck_assert_msg(w.done[checked + 1], "seed %u", seed);
        }
        ck_assert_msg(checked == DELIVERIES && w.moved == w.wanted && !w.cargo.bytes, "seed %u", seed);
        cargo_deinit(&w.cargo);
    }
}

SUITE("cargo", only_what_was_confirmed_is_acknowledged_and_all_is_in_the_end)
