#include "broker/amqp/method.h"
#include "broker/amqp/properties.h"
#include "tests/broker/amqp/dice.h"
#include "tests/support/suite.h"

enum { METHOD_COUNT = 66 };

static struct slice roll_text(struct dice *dice)
{
    static const char letters[] = "the quick brown fox jumps over the lazy dog";
    return slice_of(&letters[roll(dice, 20)], roll(dice, 20));
}

static struct method roll_method(struct dice *dice, uint32_t id)
{
    struct method m = {.id = id, .delivery_tag = (uint64_t)roll(dice, INT32_MAX) << 33};
    struct slice *texts[] = {&m.queue,       &m.exchange, &m.routing_key, &m.consumer_tag, &m.vhost,      &m.locale,
                             &m.destination, &m.type,     &m.table,       &m.text,         &m.mechanisms, &m.secret};
    bool *flags[] = {&m.active,    &m.passive,   &m.durable,     &m.exclusive, &m.auto_delete, &m.internal,
                     &m.no_wait,   &m.if_unused, &m.if_empty,    &m.global,    &m.no_local,    &m.no_ack,
                     &m.mandatory, &m.immediate, &m.redelivered, &m.multiple,  &m.requeue};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = roll_text(dice);
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        *flags[i] = roll(dice, 2);
    m.frame_max = m.message_count = roll(dice, INT32_MAX);
    m.reply_code = m.prefetch_count = m.heartbeat_s = (uint16_t)roll(dice, UINT16_MAX);
    return m;
}

static void check_method(const struct method *method)
{
    struct buf bytes = {0};
    struct buf again = {0};
    method_put(&bytes, 513, method);
    struct frame frame;
    struct method decoded;
    ck_assert(frame_decode(buf_slice(&bytes), FRAME_MIN_SIZE, &frame) == FRAME_WHOLE);
    ck_assert(method_decode(frame.payload, &decoded));
    method_put(&again, frame.channel, &decoded);
    ck_assert_msg(slice_equal(buf_slice(&bytes), buf_slice(&again)), "%s", method_name(method->id));
    ck_assert(!method_decode(slice_of(frame.payload.data, frame.size + 1), &decoded));
    for (size_t size = 0; size < frame.size; size++) {
        uint8_t *cut = exact_copy(frame.payload, size);
        ck_assert(!method_decode(slice_of(cut, size), &decoded));
        free(cut);
    }
    buf_deinit(&bytes);
    buf_deinit(&again);
}

START_TEST(every_method_survives_a_round_trip_and_fails_at_any_other_length)
{
    struct dice dice = dice_seeded(1);
    int known = 0;
    for (uint32_t id = 0; id < METHOD_ID(100, 0); id = (id & UINT16_MAX) < 130 ? id + 1 : (id | UINT16_MAX) + 1) {
        known += method_name(id) != NULL;
        for (int i = 0; method_name(id) && i < 10; i++) {
            struct method method = roll_method(&dice, id);
            check_method(&method);
        }
    }
    ck_assert_int_eq(known, METHOD_COUNT);
}
END_TEST

START_TEST(method_has_the_bytes_of_the_specification)
{
    struct buf bytes = {0};
    method_put(&bytes, 258,
               &(struct method){
                   .id = QUEUE_DECLARE, .queue = SLICE("q"), .durable = true, .no_wait = true, .table = SLICE("\1kV")});
    ck_assert(slice_equal(buf_slice(&bytes), SLICE("\1\1\2\0\0\0\x10\0\x32\0\x0A\0\0\1q\x12\0\0\0\3\1kV\xCE")));
    buf_deinit(&bytes);
    struct method method;
    ck_assert(!method_decode(SLICE("\0\x3C\0\xFF"), &method));
}
END_TEST

START_TEST(each_method_with_empty_arguments_has_the_length_of_the_specification)
{
    /* Methods that are not listed have no arguments. */
    static const struct {
        uint32_t id, bytes;
    } lengths[] = {
        {CONNECTION_START, 14},
        {CONNECTION_START_OK, 10},
        {CONNECTION_SECURE, 4},
        {CONNECTION_SECURE_OK, 4},
        {CONNECTION_TUNE, 8},
        {CONNECTION_TUNE_OK, 8},
        {CONNECTION_OPEN, 3},
        {CONNECTION_OPEN_OK, 1},
        {CONNECTION_CLOSE, 7},
        {CONNECTION_BLOCKED, 1},
        {CHANNEL_OPEN, 1},
        {CHANNEL_OPEN_OK, 4},
        {CHANNEL_FLOW, 1},
        {CHANNEL_FLOW_OK, 1},
        {CHANNEL_CLOSE, 7},
        {ACCESS_REQUEST, 2},
        {ACCESS_REQUEST_OK, 2},
        {EXCHANGE_DECLARE, 9},
        {EXCHANGE_DELETE, 4},
        {EXCHANGE_BIND, 10},
        {EXCHANGE_UNBIND, 10},
        {QUEUE_DECLARE, 8},
        {QUEUE_DECLARE_OK, 9},
        {QUEUE_BIND, 10},
        {QUEUE_PURGE, 4},
        {QUEUE_PURGE_OK, 4},
        {QUEUE_DELETE, 4},
        {QUEUE_DELETE_OK, 4},
        {QUEUE_UNBIND, 9},
        {BASIC_QOS, 7},
        {BASIC_CONSUME, 9},
        {BASIC_CONSUME_OK, 1},
        {BASIC_CANCEL, 2},
        {BASIC_CANCEL_OK, 1},
        {BASIC_PUBLISH, 5},
        {BASIC_RETURN, 5},
        {BASIC_DELIVER, 12},
        {BASIC_GET, 4},
        {BASIC_GET_OK, 15},
        {BASIC_GET_EMPTY, 1},
        {BASIC_ACK, 9},
        {BASIC_REJECT, 9},
        {BASIC_RECOVER_ASYNC, 1},
        {BASIC_RECOVER, 1},
        {BASIC_NACK, 9},
        {CONFIRM_SELECT, 1},
        {CONNECTION_UPDATE_SECRET, 5},
    };
    for (uint32_t id = 0; id < METHOD_ID(100, 0); id = (id & UINT16_MAX) < 130 ? id + 1 : (id | UINT16_MAX) + 1) {
        size_t expected = FRAME_OVERHEAD + sizeof id;
        for (size_t i = 0; i < COUNT_OF(lengths); i++)
            expected += lengths[i].id == id ? lengths[i].bytes : 0;
        struct buf bytes = {0};
        method_put(&bytes, 1, &(struct method){.id = id});
        ck_assert_msg(bytes.size == expected, "%s", method_name(id));
        buf_deinit(&bytes);
    }
}
END_TEST

START_TEST(frame_says_what_it_lacks)
{
    struct slice whole = SLICE("\3\0\1\0\0\0\2ab\xCE");
    struct frame frame;
    for (size_t size = 0; size < whole.size; size++) {
        uint8_t *cut = exact_copy(whole, size);
        ck_assert(frame_decode(slice_of(cut, size), 2, &frame) == (size < 7 ? FRAME_NO_START : FRAME_PARTIAL));
        free(cut);
    }
    ck_assert(frame_decode(whole, 2, &frame) == FRAME_WHOLE && slice_equal(frame.payload, SLICE("ab")));
    ck_assert(frame_decode(slice_of(whole.data, 7), 1, &frame) == FRAME_TOO_LARGE);
    ck_assert(frame_decode(SLICE("\3\0\1\0\0\0\2abc"), 2, &frame) == FRAME_BAD_END);
}
END_TEST

START_TEST(bodies_are_split_into_the_fewest_frames_that_fit)
{
    enum { PAYLOAD = FRAME_MIN_SIZE - FRAME_OVERHEAD };
    static const size_t sizes[] = {0, 1, PAYLOAD - 1, PAYLOAD, PAYLOAD + 1, (size_t)3 * PAYLOAD};
    struct dice dice = dice_seeded(1);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct buf body = {0};
        struct buf bytes = {0};
        roll_bytes(&dice, sizes[i], &body);
        frame_put_content(&bytes, 1, FRAME_MIN_SIZE, SLICE("\0\0"), buf_slice(&body));
        struct frame frame;
        struct content_header header;
        ck_assert(frame_decode(buf_slice(&bytes), PAYLOAD, &frame) == FRAME_WHOLE);
        ck_assert(content_header_decode(frame.payload, &header) && header.body_bytes == sizes[i]);
        for (struct cursor c = cursor_over(buf_slice(&body)); cursor_left(&c);) {
            buf_drop(&bytes, frame.size + FRAME_OVERHEAD);
            ck_assert(frame_decode(buf_slice(&bytes), PAYLOAD, &frame) == FRAME_WHOLE);
            ck_assert(slice_equal(frame.payload, cursor_bytes(&c, min_u64(cursor_left(&c), PAYLOAD))));
        }
        ck_assert_uint_eq(bytes.size, frame.size + FRAME_OVERHEAD);
        buf_deinit(&body);
        buf_deinit(&bytes);
    }
}
END_TEST

START_TEST(properties_survive_a_round_trip_and_fail_when_cut)
{
    struct dice dice = dice_seeded(1);
    for (int i = 0; i < 300; i++) {
        struct properties p = {
            .present = (uint16_t)(roll(&dice, 1 << 14) << 2), .priority = 9, .timestamp = 1ULL << 40};
        p.content_type = p.reply_to = p.type = p.cluster_id = roll_text(&dice);
        p.headers = p.expiration = p.user_id = roll_text(&dice);
        struct buf bytes = {0};
        struct buf again = {0};
        properties_encode(&p, &bytes);
        struct properties decoded;
        memset(&decoded, 0xFF, sizeof decoded);
        ck_assert(properties_decode(buf_slice(&bytes), &decoded));
        ck_assert_uint_eq(decoded.priority, p.present & PROPERTY_PRIORITY ? 9 : 0);
        ck_assert(slice_equal(decoded.user_id, p.present & PROPERTY_USER_ID ? p.user_id : SLICE("")));
        ck_assert(slice_equal(decoded.headers, p.present & PROPERTY_HEADERS ? p.headers : SLICE("")));
        properties_encode(&decoded, &again);
        ck_assert(slice_equal(buf_slice(&bytes), buf_slice(&again)));
        for (size_t size = 0; size < bytes.size; size++) {
            uint8_t *cut = exact_copy(buf_slice(&bytes), size);
            ck_assert(!properties_decode(slice_of(cut, size), &decoded));
            free(cut);
        }
        buf_deinit(&bytes);
        buf_deinit(&again);
    }
    ck_assert(!properties_decode(SLICE("\0\1"), &(struct properties){0}));
}
END_TEST

SUITE("amqp codec", every_method_survives_a_round_trip_and_fails_at_any_other_length,
      each_method_with_empty_arguments_has_the_length_of_the_specification, method_has_the_bytes_of_the_specification,
      frame_says_what_it_lacks, bodies_are_split_into_the_fewest_frames_that_fit,
      properties_survive_a_round_trip_and_fail_when_cut)
