#include "broker/programs/warren-perf/ledger.h"

#include <stdlib.h>
#include <xxhash.h>

enum { NUMBER_BITS = 44, TIME_BITS = 40, TIME_SHIFT = 7, MAX_FLOWS = 1 << 20, MAX_CELLS = 1 << 25 };

#define LOW_BITS(value, bits) ((value) & ((UINT64_C(1) << (bits)) - 1))

bool ledger_init(struct ledger *ledger, const struct options *o, struct error *error)
{
    bool fanout = o->kind == KIND_FANOUT;
    uint64_t targets = fanout || o->kind == KIND_HASH ? 1 : o->queues, levels = max_u64(o->priorities, 1);
    uint64_t pairs = o->producers ? max_u64(o->producers, targets) : 0;
    uint64_t pairs_per_queue = (pairs + targets - 1) / targets;
    *ledger = (struct ledger){
        .options = o, .pairs = pairs, .copies = fanout ? o->queues : 1, .slots = pairs_per_queue * levels};
    if (pairs * levels * o->bindings > MAX_FLOWS || ledger->slots * max_u64(o->consumers, o->queues) > MAX_CELLS)
        return error_set(error, 0, "too many combinations of producers, consumers, queues, bindings and priorities");
    ledger->body = malloc(o->sizes.largest);
    if (!ledger->body)
        return error_set(error, 0, "there is no memory for a message of that size");
    system_random(ledger->body, o->sizes.largest);
    system_random(&ledger->run_id, sizeof ledger->run_id);
    ledger->run_id = (uint32_t)LOW_BITS(ledger->run_id, 64 - TIME_BITS);
    ledger->flows = xcalloc(pairs * levels + 1, sizeof *ledger->flows);
    for (uint64_t level = 0; level < levels; level++)
        for (uint64_t pair = 0; pair < pairs; pair++)
            ledger->flows[ledger->flow_count++] = (struct flow){
                .queue = (uint32_t)(pair % targets),
                .slot = (uint32_t)(level * pairs_per_queue + pair / targets),
                .priority = (uint8_t)(level + 1),
                .arrived = xcalloc(ledger->copies, sizeof(struct ranges)),
            };
    return true;
}

void ledger_deinit(struct ledger *ledger)
{
    for (uint64_t f = 0; f < ledger->flow_count; f++) {
        struct flow *flow = &ledger->flows[f];
        for (uint64_t copy = 0; copy < ledger->copies; copy++)
            ranges_deinit(&flow->arrived[copy]);
        ranges_deinit(&flow->excused);
        free(flow->arrived);
    }
    free(ledger->flows);
    free(ledger->body);
}

/* A hash of the message's identity picks among the sizes, so the receiver knows what to expect. */
static uint64_t body_bytes(const struct ledger *ledger, uint64_t identity)
{
    const struct sizes *sizes = &ledger->options->sizes;
    return sizes->bytes[(identity * UINT64_C(0x9E3779B97F4A7C15) >> 32) * sizes->count >> 32];
}

uint64_t ledger_delay_ms(const struct ledger *ledger, const struct flow *flow, uint64_t number)
{
    uint64_t dice = XXH3_64bits_withSeed(&number, sizeof number, (uint64_t)(flow - ledger->flows));
    return ledger->options->delay_ms + dice % (ledger->options->delay_spread_ms + 1);
}

struct slice ledger_send(struct ledger *ledger, struct flow *flow, uint64_t now_ns)
{
    uint64_t identity = (uint64_t)(flow - ledger->flows) << NUMBER_BITS | flow->sent++;
    uint64_t origin = (uint64_t)ledger->run_id << TIME_BITS | LOW_BITS(now_ns >> TIME_SHIFT, TIME_BITS);
    const uint64_t stamp[] = {htobe64(identity), htobe64(origin)};
    memcpy(ledger->body, stamp, sizeof stamp);
    ledger->counts.sent++;
    ledger->awaited += ledger->copies;
    return slice_of(ledger->body, body_bytes(ledger, identity));
}

void ledger_excuse(struct ledger *ledger, struct flow *flow, uint64_t number)
{
    if (ranges_add(&flow->excused, number, number))
        for (uint64_t copy = 0; copy < ledger->copies; copy++)
            ledger->awaited -= !ranges_contain(&flow->arrived[copy], number);
}

bool ledger_identify(struct ledger *ledger, struct slice body, uint64_t now_ns, struct stamp *out)
{
    struct cursor c = cursor_over(body);
    uint64_t identity = cursor_u64(&c), origin = cursor_u64(&c), flow = identity >> NUMBER_BITS;
    if (UNLIKELY(!cursor_ok(&c) || origin >> TIME_BITS != ledger->run_id || !ledger->flow_count)) {
        ledger->counts.foreign++;
        return false;
    }
    uint64_t number = LOW_BITS(identity, NUMBER_BITS);
    struct slice filler = slice_of(ledger->body + MIN_BODY_BYTES, body_bytes(ledger, identity) - MIN_BODY_BYTES);
    if (UNLIKELY(flow >= ledger->flow_count || number >= ledger->flows[flow].sent ||
                 !slice_equal(cursor_rest(&c), filler))) {
        ledger->counts.damaged++;
        return false;
    }
    uint64_t age = LOW_BITS((now_ns >> TIME_SHIFT) - origin, TIME_BITS);
    *out = (struct stamp){&ledger->flows[flow], number, age << TIME_SHIFT};
    if (UNLIKELY(ledger->options->delay_ms)) {
        uint64_t delay_ns = ledger_delay_ms(ledger, out->flow, number) * 1000 * 1000;
        ledger->counts.out_of_order += out->age_ns < delay_ns;
        out->age_ns -= min_u64(out->age_ns, delay_ns);
    }
    return true;
}

void ledger_check_order(struct ledger *ledger, const struct stamp *stamp, uint64_t *expected)
{
    uint64_t *next = &expected[stamp->flow->slot];
    if (LIKELY(stamp->number >= *next))
        *next = stamp->number + 1;
    else if (stamp->number + 1 < *next && !ledger->options->delay_spread_ms) /* The same again is only a duplicate. */
        ledger->counts.out_of_order++;
}

void ledger_arrive(struct ledger *ledger, const struct stamp *stamp, uint64_t queue)
{
    struct flow *flow = stamp->flow;
    histogram_add(&ledger->latency, stamp->age_ns);
    if (!ledger->options->check) /* With gaps expected, the sets would grow without bound. */
        return;
    if (UNLIKELY(!ranges_add(&flow->arrived[ledger->copies > 1 ? queue : 0], stamp->number, stamp->number)))
        ledger->counts.duplicated++;
    else if (LIKELY(!flow->excused.count) || !ranges_contain(&flow->excused, stamp->number))
        ledger->awaited--;
}
