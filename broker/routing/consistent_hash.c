/* Consistent-hash exchanges: weighted rendezvous hashing.
 *
 * A message's key picks one of a fixed number of *slots*. For each slot, every destination draws a waiting time from an
 * exponential distribution whose rate is its weight, and the shortest wins. A draw depends only on the slot and the
 * destination's name, so no binding affects the order among the others. Users rely on the mapping: never change it.
 *
 * Within a *block* of slots, a destination's draws are evenly spaced values in a scrambled order. So its few low ones
 * can be listed, and the winners of a whole block found in hardly more steps than those of one slot. */
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/routing/index.h"

#include <math.h>
#include <xxhash.h>

enum {
    SLOT_BITS = 19,
    BLOCK_SLOTS = 512,
    DRAWS_PER_SLOT = 8,    /* On average, so that one slot in e^8 has none and must be run alone. */
    MAX_UNREMEMBERED = 16, /* With more destinations than this, looking a winner up is quicker than drawing again. */
};

#define SPACING (UINT64_MAX / BLOCK_SLOTS + 1)

static const struct hashed_property {
    const char *name;
    enum property_flag flag;
} hashed_properties[] = {{"correlation_id", PROPERTY_CORRELATION_ID},
                         {"message_id", PROPERTY_MESSAGE_ID},
                         {"timestamp", PROPERTY_TIMESTAMP}};

/* What is hashed. With neither, the routing key is. */
struct subject {
    struct slice header; /* No pointer if there is none. */
    enum property_flag property;
};

struct runner {
    uint64_t seed;
    double slowness; /* One over the weight. */
    struct binding *binding;
};

struct race {
    struct subject subject;
    struct runner *runners;
    size_t count, capacity;
    uint16_t *winners; /* For each slot, zero or one more than its winner's index. NULL until it is needed. */
};

static bool read_name(struct slice arguments, const char *argument, struct slice *out, struct error *error)
{
    struct field field;
    return !table_find(arguments, slice_from(argument), &field) || field_text(field, out) ||
           error_set(error, REPLY_PRECONDITION_FAILED, "invalid type '%s' for arg '%s'", field_type_name(field),
                     argument);
}

static bool read_subject(struct slice arguments, struct subject *out, struct error *error)
{
    struct slice property = {0};
    *out = (struct subject){0};
    if (!read_name(arguments, "hash-header", &out->header, error) ||
        !read_name(arguments, "hash-property", &property, error))
        return false;
    if (out->header.data && property.data)
        return error_set(error, REPLY_PRECONDITION_FAILED, "hash-header and hash-property are mutually exclusive");
    for (size_t i = 0; property.data && i < COUNT_OF(hashed_properties); i++)
        if (slice_equal(property, slice_from(hashed_properties[i].name)))
            out->property = hashed_properties[i].flag;
    return !property.data || out->property ||
           error_set(error, REPLY_PRECONDITION_FAILED, "Unsupported property: %.*s", SLICE_ARGS(property));
}

static bool hash_valid(struct slice arguments, struct error *error)
{
    struct subject subject;
    return read_subject(arguments, &subject, error);
}

/* NAN unless the key is an integer. Its at most 255 digits cannot overflow. */
static double weight_of(struct slice key)
{
    struct cursor c = cursor_over(key);
    bool negative = slice_starts_with(key, SLICE("-"));
    cursor_skip(&c, negative || slice_starts_with(key, SLICE("+")));
    double weight = cursor_left(&c) ? 0 : NAN;
    while (cursor_left(&c)) {
        int digit = cursor_u8(&c) - '0';
        weight = digit >= 0 && digit <= 9 ? 10 * weight + digit : NAN;
    }
    return negative ? -weight : weight;
}

static bool hash_accepts(const struct binding_spec *spec, struct error *error)
{
    double weight = weight_of(spec->key);
    if (isnan(weight))
        return error_set(error, REPLY_PRECONDITION_FAILED, "The binding key must be an integer: <<\"%.*s\">>",
                         SLICE_ARGS(spec->key));
    return weight > 0 || error_set(error, REPLY_PRECONDITION_FAILED, "The binding key must be greater than 0");
}

static void forget_winners(struct race *race)
{
    free(race->winners);
    race->winners = NULL;
}

static void hash_bind(void *index, struct binding *binding)
{
    struct race *race = index;
    struct error ignored;
    read_subject(binding->source->spec.arguments, &race->subject, &ignored);
    if (race->count == race->capacity) {
        race->capacity = 2 * race->capacity + 4;
        race->runners = xrealloc(race->runners, race->capacity * sizeof *race->runners);
    }
    struct slice name = binding->spec.destination;
    binding->position = race->count;
    race->runners[race->count++] =
        (struct runner){XXH3_64bits_withSeed(name.data, name.size, binding->spec.to_exchange),
                        1 / weight_of(binding->spec.key), binding};
    forget_winners(race);
}

static void hash_unbind(void *index, struct binding *binding)
{
    struct race *race = index;
    struct runner last = race->runners[--race->count];
    last.binding->position = binding->position;
    race->runners[binding->position] = last;
    forget_winners(race);
    if (!race->count)
        free(race->runners);
}

/* A runner's draws in one block, as fractions of 2^64: slot i has first + i * stride / BLOCK_SLOTS. */
struct draws {
    uint64_t first, stride; /* The stride is odd, so each slot gets another of the block's evenly spaced values. */
};

/* The constants are SplitMix64's. */
static struct draws draws_of(const struct runner *runner, uint64_t block)
{
    uint64_t bits = runner->seed + block * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return (struct draws){bits, (bits ^ bits >> 31) | 1};
}

static double fraction(uint64_t draw)
{
    return (double)(int64_t)(draw >> 11) * 0x1p-53;
}

/* Lowers *shortest to the runner's time, or returns false. */
static bool beats(const struct runner *runner, uint64_t draw, double *shortest)
{
    if (fraction(draw) * runner->slowness >= *shortest)
        return false; /* Its time is longer still, so the logarithm can be spared. */
    double time = -log(1 - fraction(draw)) * runner->slowness;
    if (time >= *shortest)
        return false;
    *shortest = time;
    return true;
}

static size_t run_slot(const struct race *race, uint64_t slot)
{
    size_t winner = 0;
    double shortest = INFINITY;
    for (size_t i = 0; i < race->count; i++) {
        struct draws draws = draws_of(&race->runners[i], slot / BLOCK_SLOTS);
        if (beats(&race->runners[i], draws.first + slot * draws.stride * SPACING, &shortest))
            winner = i;
    }
    return winner;
}

/* Finds what run_slot would for each slot of a block, by visiting only the draws that are low enough to matter. */
static void run_block(struct race *race, uint64_t block)
{
    uint16_t *winners = &race->winners[block * BLOCK_SLOTS];
    double weight = 0;
    for (size_t i = 0; i < race->count; i++)
        weight += 1 / race->runners[i].slowness;
    double limit = DRAWS_PER_SLOT / weight;
    double shortest[BLOCK_SLOTS];
    for (size_t slot = 0; slot < BLOCK_SLOTS; slot++)
        shortest[slot] = limit;
    for (size_t i = 0; i < race->count; i++) {
        const struct runner *runner = &race->runners[i];
        struct draws draws = draws_of(runner, block);
        uint64_t inverse = draws.stride; /* Modulo BLOCK_SLOTS. Each step of Newton's doubles its three correct bits. */
        inverse *= 2 - draws.stride * inverse;
        inverse *= 2 - draws.stride * inverse;
        for (uint64_t rank = 0; rank < BLOCK_SLOTS; rank++) {
            uint64_t draw = rank * SPACING + draws.first % SPACING;
            if (fraction(draw) * runner->slowness >= limit)
                break;
            size_t slot = (rank - draws.first / SPACING) * inverse % BLOCK_SLOTS;
            if (beats(runner, draw, &shortest[slot]))
                winners[slot] = (uint16_t)(i + 1);
        }
    }
    for (size_t slot = 0; slot < BLOCK_SLOTS; slot++)
        if (!winners[slot])
            winners[slot] = (uint16_t)(run_slot(race, block * BLOCK_SLOTS + slot) + 1);
}

static size_t winner_of(struct race *race, uint64_t slot)
{
    if (race->count <= MAX_UNREMEMBERED || race->count > UINT16_MAX)
        return run_slot(race, slot);
    if (!race->winners)
        race->winners = xcalloc(1 << SLOT_BITS, sizeof *race->winners);
    if (!race->winners[slot])
        run_block(race, slot / BLOCK_SLOTS);
    return race->winners[slot] - 1U;
}

static uint64_t hash_bytes(struct slice bytes)
{
    return XXH3_64bits(bytes.data, bytes.size);
}

static uint64_t hash_number(uint64_t number)
{
    number = htobe64(number);
    return hash_bytes(slice_of(&number, sizeof number));
}

/* Clients choose an integer's width as they please, so it does not count. */
static uint64_t hash_header(struct slice headers, struct slice name)
{
    struct field field = {0};
    int64_t integer;
    table_find(headers, name, &field);
    return field_integer(field, &integer) ? hash_number((uint64_t)integer) : hash_bytes(field.bytes);
}

static uint64_t hash_property(struct slice wire, enum property_flag flag)
{
    struct properties properties;
    if (!properties_decode(wire, &properties))
        return 0;
    if (flag == PROPERTY_TIMESTAMP)
        return hash_number(properties.timestamp);
    return hash_bytes(flag == PROPERTY_MESSAGE_ID ? properties.message_id : properties.correlation_id);
}

static void hash_match(void *index, struct slice key, struct route *route)
{
    struct race *race = index;
    const struct subject *subject = &race->subject;
    uint64_t hash = subject->header.data ? hash_header(route->headers, subject->header)
                    : subject->property  ? hash_property(route->message->properties, subject->property)
                                         : hash_bytes(key);
    route_follow(route, race->runners[winner_of(race, hash >> (64 - SLOT_BITS))].binding);
}

const struct exchange_type consistent_hash_exchange = {
    .name = "x-consistent-hash",
    .feature_level = 2,
    .valid = hash_valid,
    .accepts = hash_accepts,
    .index_bytes = sizeof(struct race),
    .bind = hash_bind,
    .unbind = hash_unbind,
    .match = hash_match,
};
