#include "broker/amqp/reply.h"
#include "broker/amqp/table.h"
#include "broker/queue/definition.h"
#include "tests/broker/amqp/dice.h"
#include "tests/support/suite.h"

#include <stdio.h>

/* Arguments that any queue takes, and that a redeclaration must repeat. */
static const struct {
    const char *name;
    int64_t least, most;
} numbers[] = {
    {"x-expires", 1, MESSAGE_MAX_TTL_MS}, {"x-message-ttl", 0, MESSAGE_MAX_TTL_MS},   {"x-max-length", 0, INT64_MAX},
    {"x-max-length-bytes", 0, INT64_MAX}, {"x-delivery-limit", INT64_MIN, INT64_MAX},
};

enum { NUMBERS = COUNT_OF(numbers) };

static struct queue_spec spec_with(const struct buf *arguments)
{
    return (struct queue_spec){SLICE("v"), SLICE("q"), buf_slice(arguments), .durable = true};
}

static void expect_named(const struct error *error, const char *name)
{
    char quoted[64];
    (void)snprintf(quoted, sizeof quoted, "arg '%s' ", name);
    ck_assert_msg(error->code == REPLY_PRECONDITION_FAILED && strstr(error->text, quoted), "%s", error->text);
}

static bool takes(const char *type, const char *name, int64_t value)
{
    struct buf arguments = {0};
    table_put_text(&arguments, SLICE("x-queue-type"), slice_from(type));
    table_put_integer(&arguments, slice_from(name), value);
    struct queue_spec spec = spec_with(&arguments);
    struct error error;
    bool valid = definition_valid(&spec, &error);
    if (!valid)
        expect_named(&error, name);
    buf_deinit(&arguments);
    return valid;
}

START_TEST(numbers_are_valid_exactly_within_their_ranges)
{
    const int64_t values[] = {INT64_MIN, -1, 0, 1, MESSAGE_MAX_TTL_MS, MESSAGE_MAX_TTL_MS + 1, INT64_MAX};
    for (size_t n = 0; n < NUMBERS; n++) {
        for (size_t v = 0; v < COUNT_OF(values); v++) {
            bool within = values[v] >= numbers[n].least && values[v] <= numbers[n].most;
            ck_assert(takes("classic", numbers[n].name, values[v]) == within);
            ck_assert(takes("quorum", numbers[n].name, values[v]) == within);
        }
    }
}

START_TEST(argument_of_another_queue_type_is_refused)
{
    ck_assert(takes("classic", "x-max-priority", 3) && !takes("quorum", "x-max-priority", 3));
    ck_assert(takes("quorum", "x-quorum-initial-group-size", 3) && !takes("classic", "x-quorum-initial-group-size", 3));
    ck_assert(!takes("classic", "x-stream-max-segment-size-bytes", 3));
    ck_assert(!takes("quorum", "x-stream-max-segment-size-bytes", 3));
}

/* Zero stands for an absent argument. The order, the widths and what is not compared are left to chance. */
static void spell(struct dice *dice, const uint8_t values[NUMBERS], struct buf *out)
{
    size_t start = roll(dice, NUMBERS);
    for (size_t i = 0; i < NUMBERS; i++) {
        size_t n = (start + i) % NUMBERS;
        if (values[n] && roll(dice, 2))
            table_put_integer(out, slice_from(numbers[n].name), values[n]);
        else if (values[n])
            table_put(out, slice_from(numbers[n].name), (struct field){'b', slice_of(&values[n], 1)});
    }
    if (roll(dice, 2))
        table_put_text(out, SLICE("x-queue-type"), SLICE("classic"));
    if (roll(dice, 2))
        table_put_integer(out, SLICE("x-unknown"), roll(dice, 9));
}

static void redeclare(uint64_t seed)
{
    struct dice dice = dice_seeded((int)seed);
    uint8_t values[NUMBERS];
    for (size_t n = 0; n < NUMBERS; n++)
        values[n] = (uint8_t)roll(&dice, 3);
    struct buf tables[3] = {0};
    spell(&dice, values, &tables[0]);
    spell(&dice, values, &tables[1]);
    size_t changed = roll(&dice, NUMBERS);
    values[changed] = (uint8_t)((values[changed] + 1 + roll(&dice, 2)) % 3);
    spell(&dice, values, &tables[2]);

    struct queue_spec existing = spec_with(&tables[0]), same = spec_with(&tables[1]), other = spec_with(&tables[2]);
    struct error error;
    ck_assert_msg(queue_spec_equivalent(&existing, &same, &error), "%s", error.text);
    ck_assert(!queue_spec_equivalent(&existing, &other, &error));
    expect_named(&error, numbers[changed].name);
    same.auto_delete = true;
    ck_assert(!queue_spec_equivalent(&existing, &same, &error));
    expect_named(&error, "auto_delete");
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        buf_deinit(&tables[i]);
}

START_TEST(redeclaration_compares_meaning_and_names_the_difference)
{
    suite_run_seeds(500, redeclare);
}

static void store_and_load(uint64_t seed)
{
    struct dice dice = dice_seeded((int)seed);
    struct buf arguments = {0}, row = {0};
    roll_bytes(&dice, 1 + roll(&dice, 20), &arguments);
    struct queue_spec spec = spec_with(&arguments), loaded;
    spec.durable = roll(&dice, 2);
    spec.auto_delete = roll(&dice, 2);
    spec.owner = (uint64_t)roll(&dice, UINT32_MAX) << 32 | seed;
    definition_encode(&spec, &row);

    ck_assert(definition_decode(SLICE("\1vq"), buf_slice(&row), &loaded));
    ck_assert(slice_equal(loaded.vhost, spec.vhost) && slice_equal(loaded.name, spec.name));
    ck_assert(slice_equal(loaded.arguments, spec.arguments) && loaded.owner == spec.owner);
    ck_assert(loaded.durable == spec.durable && loaded.auto_delete == spec.auto_delete);
    for (size_t size = 0; size < row.size - arguments.size; size++)
        ck_assert(!definition_decode(SLICE("\1vq"), slice_of(row.data, size), &loaded));
    ck_assert(!definition_decode(SLICE("\3vq"), buf_slice(&row), &loaded));
    row.data[0]++;
    ck_assert(!definition_decode(SLICE("\1vq"), buf_slice(&row), &loaded));
    buf_deinit(&arguments);
    buf_deinit(&row);
}

START_TEST(row_round_trips_unless_it_is_cut_or_newer)
{
    suite_run_seeds(50, store_and_load);
}

SUITE("definition", numbers_are_valid_exactly_within_their_ranges, argument_of_another_queue_type_is_refused,
      redeclaration_compares_meaning_and_names_the_difference, row_round_trips_unless_it_is_cut_or_newer)
