#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/queue/death.h"
#include "tests/broker/amqp/dice.h"
#include "tests/support/suite.h"

enum { QUEUES = 3, REASONS = 4, DEATHS = 40 };

static const char *const queue_names[QUEUES] = {"a", "ab", "b"};
static const char *const reason_names[REASONS] = {"rejected", "expired", "maxlen", "delivery_limit"};

static struct blob *compose(struct slice headers)
{
    struct buf wire = {0};
    properties_encode(&(struct properties){.present = PROPERTY_HEADERS | PROPERTY_EXPIRATION | PROPERTY_MESSAGE_ID,
                                           .headers = headers,
                                           .expiration = SLICE("60"),
                                           .message_id = SLICE("id")},
                      &wire);
    struct blob *blob = message_encode(NULL, &(struct message){.exchange = SLICE("first"),
                                                               .routing_key = SLICE("key"),
                                                               .properties = buf_slice(&wire),
                                                               .blind_keys = SLICE("S\0\0\0\6hidden"),
                                                               .body = SLICE("body"),
                                                               .ttl_ms = 60,
                                                               .expires = true});
    buf_deinit(&wire);
    return blob;
}

struct letter {
    struct blob *blob;
    struct message message;
    struct properties properties;
};

static void die(struct letter *letter, struct death death)
{
    death.exchange = SLICE("dead");
    ck_assert(message_decode(blob_slice(letter->blob), &letter->message));
    struct blob *next = death_letter(&letter->message, &death);
    blob_unref(letter->blob);
    letter->blob = next;
    ck_assert(message_decode(blob_slice(next), &letter->message));
    ck_assert(properties_decode(letter->message.properties, &letter->properties));
    ck_assert(table_valid(letter->properties.headers));
}

static struct field field_of(struct slice table, const char *name)
{
    struct field field;
    ck_assert_msg(table_find(table, slice_from(name), &field), "no %s", name);
    return field;
}

static void expect_text(struct slice table, const char *name, const char *text)
{
    ck_assert_msg(slice_equal(field_of(table, name).bytes, slice_from(text)), "%s is not %s", name, text);
}

static struct slice newest_record(const struct letter *letter)
{
    struct cursor c = cursor_over(field_of(letter->properties.headers, "x-death").bytes);
    struct field record;
    ck_assert(array_next(&c, &record));
    return record.bytes;
}

static int64_t count_of(struct slice record)
{
    int64_t count;
    ck_assert(field_integer(field_of(record, "count"), &count));
    return count;
}

struct event {
    uint32_t queue, reason;
};

/* One record for each pair of queue and reason, in the order of their latest deaths. */
static void expect_history(struct slice headers, const struct event *events, size_t count)
{
    int64_t counts[QUEUES][REASONS] = {0};
    for (size_t i = 0; i < count; i++)
        counts[events[i].queue][events[i].reason]++;
    struct cursor c = cursor_over(field_of(headers, "x-death").bytes);
    for (size_t i = count; i--;) {
        int64_t *expected = &counts[events[i].queue][events[i].reason];
        struct field record;
        if (!*expected)
            continue;
        ck_assert(array_next(&c, &record));
        expect_text(record.bytes, "queue", queue_names[events[i].queue]);
        expect_text(record.bytes, "reason", reason_names[events[i].reason]);
        ck_assert_int_eq(count_of(record.bytes), *expected);
        *expected = 0;
    }
    ck_assert(cursor_done(&c));
    expect_text(headers, "x-first-death-queue", queue_names[events[0].queue]);
    expect_text(headers, "x-first-death-reason", reason_names[events[0].reason]);
    expect_text(headers, "x-first-death-exchange", "first");
    expect_text(headers, "x-last-death-queue", queue_names[events[count - 1].queue]);
    expect_text(headers, "x-last-death-reason", reason_names[events[count - 1].reason]);
}

static bool died_there_since_rejection(const struct event *events, size_t count, uint32_t queue)
{
    while (count-- && events[count].reason != DEATH_REJECTED)
        if (events[count].queue == queue)
            return true;
    return false;
}

static void wander(uint64_t seed)
{
    struct dice dice = dice_seeded((int)seed);
    struct letter letter = {.blob = compose(SLICE("\3ownt\1"))};
    struct event events[DEATHS];
    for (size_t count = 1; count <= DEATHS; count++) {
        struct event event = events[count - 1] = (struct event){roll(&dice, QUEUES), roll(&dice, REASONS)};
        die(&letter, (struct death){.queue = slice_from(queue_names[event.queue]), .reason = event.reason});
        expect_history(letter.properties.headers, events, count);
        for (uint32_t queue = 0; queue < QUEUES; queue++)
            ck_assert(death_cycles(&letter.message, slice_from(queue_names[queue])) ==
                      died_there_since_rejection(events, count, queue));
    }
    ck_assert(field_of(letter.properties.headers, "own").type == 't');
    ck_assert(slice_equal(letter.message.body, SLICE("body")));
    ck_assert(slice_equal(letter.properties.message_id, SLICE("id")));
    blob_unref(letter.blob);
}

START_TEST(history_and_cycles_follow_any_series_of_deaths)
{
    suite_run_seeds(20, wander);
}

START_TEST(expiration_moves_into_the_record)
{
    struct letter letter = {.blob = compose(SLICE(""))};
    die(&letter, (struct death){.queue = SLICE("q"), .reason = DEATH_EXPIRED, .wall_ms = 7999});
    ck_assert(!letter.message.expires && !(letter.properties.present & PROPERTY_EXPIRATION));
    expect_text(newest_record(&letter), "original-expiration", "60");
    ck_assert(field_equal(field_of(newest_record(&letter), "time"), (struct field){'T', SLICE("\0\0\0\0\0\0\0\7")}));
    blob_unref(letter.blob);
}

START_TEST(own_routing_key_replaces_every_other)
{
    struct field copies;
    struct letter letter = {.blob = compose(SLICE("\2CCA\0\0\0\x09S\0\0\0\2ccb\1"))};
    die(&letter, (struct death){.queue = SLICE("q")});
    ck_assert(slice_equal(letter.message.routing_key, SLICE("key")) && letter.message.blind_keys.size);
    ck_assert(table_find(letter.properties.headers, SLICE("CC"), &copies));
    ck_assert(slice_equal(field_of(newest_record(&letter), "routing-keys").bytes, SLICE("S\0\0\0\3keyS\0\0\0\2cc")));

    die(&letter, (struct death){.queue = SLICE("q"), .routing_key = SLICE("")});
    ck_assert(!letter.message.routing_key.size && !letter.message.blind_keys.size);
    ck_assert(!table_find(letter.properties.headers, SLICE("CC"), &copies));
    blob_unref(letter.blob);
}

static void put_any_value(struct dice *dice, int depth, struct buf *out)
{
    static const char *const names[] = {"queue", "reason", "count"};
    static const char *const texts[] = {"q", "expired"};
    uint8_t type = (uint8_t) "SlVAFF"[roll(dice, depth ? 6 : 3)];
    buf_u8(out, type);
    if (type == 'S')
        buf_longstr(out, slice_from(texts[roll(dice, COUNT_OF(texts))]));
    if (type == 'l')
        buf_u64(out, roll(dice, 2) ? INT64_MAX : 1);
    if (type != 'A' && type != 'F')
        return;
    size_t at = buf_open_length(out);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (type == 'F')
            buf_shortstr(out, slice_from(names[i]));
        put_any_value(dice, depth - 1, out);
    }
    buf_close_length(out, at);
}

static void forge(uint64_t seed)
{
    static const char *const names[] = {"x-death", "CC", "x-first-death-queue", "x-last-death-queue"};
    struct dice dice = dice_seeded((int)seed);
    struct buf headers = {0};
    for (int i = 0; i < 6; i++) {
        buf_shortstr(&headers, slice_from(names[roll(&dice, COUNT_OF(names))]));
        put_any_value(&dice, 2, &headers);
    }
    struct letter letter = {.blob = compose(buf_slice(&headers))};
    die(&letter, (struct death){.queue = SLICE("q"), .reason = DEATH_EXPIRED});
    expect_text(newest_record(&letter), "queue", "q");
    ck_assert_int_gt(count_of(newest_record(&letter)), 0);
    expect_text(letter.properties.headers, "x-last-death-queue", "q");
    expect_text(letter.properties.headers, "x-first-death-reason", "expired");
    ck_assert(death_cycles(&letter.message, SLICE("q")));
    blob_unref(letter.blob);
    buf_deinit(&headers);
}

START_TEST(headers_of_any_shape_give_a_sound_history)
{
    suite_run_seeds(2000, forge);
}

SUITE("death", history_and_cycles_follow_any_series_of_deaths, expiration_moves_into_the_record,
      own_routing_key_replaces_every_other, headers_of_any_shape_give_a_sound_history)
