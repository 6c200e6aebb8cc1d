#include "tests/broker/amqp/dice.h"
#include "tests/broker/amqp/mock.h"
#include "tests/support/suite.h"

#define SEND(mock, channel, ...) method_put(&(mock)->stream.input, channel, &(struct method){__VA_ARGS__})

static void put_message(struct buf *out, uint16_t channel, const struct message *message, bool mandatory)
{
    method_put(out, channel,
               &(struct method){.id = BASIC_PUBLISH, .routing_key = message->routing_key, .mandatory = mandatory});
    frame_put_content(out, channel, MOCK_FRAME_MAX, message->properties, message->body);
}

static void send_empty(struct mock *mock, uint16_t channel, const char *key)
{
    put_message(&mock->stream.input, channel, &(struct message){.routing_key = slice_from(key)}, false);
}

static void expect_text(struct buf *text, const char *expected)
{
    buf_u8(text, 0);
    ck_assert_str_eq((char *)text->data, expected);
    text->size = 0;
}

/* Runs, then checks and forgets what reached the session. */
static void expect_events(struct mock *mock, const char *expected)
{
    mock_run(mock);
    expect_text(&mock->session.events, expected);
}

/* Runs, then checks and forgets the methods that were sent. */
static void expect_methods(struct mock *mock, const char *expected)
{
    mock_run(mock);
    struct buf names = {0};
    struct buf *output = &mock->stream.output;
    for (struct frame frame; frame_decode(buf_slice(output), MOCK_FRAME_MAX, &frame) == FRAME_WHOLE;
         buf_drop(output, frame.size + FRAME_OVERHEAD))
        if (frame.type == FRAME_METHOD)
            buf_printf(&names, "%u %s\n", frame.channel, method_name(method_peek(frame.payload)));
    expect_text(&names, expected);
    buf_deinit(&names);
}

static void start(struct mock *mock)
{
    mock_init(mock);
    mock_open(mock);
}

/* Requests, acks and publishes on one channel, and what the session should see of them. */
static void roll_script(struct dice *dice, uint16_t channel, struct buf *frames, struct buf *events)
{
    static const uint32_t largest[] = {1, 40, 5000, MOCK_MAX_MESSAGE_BYTES};
    for (uint32_t step = 1; step <= 12; step++) {
        if (roll(dice, 3) == 0)
            method_put(frames, channel, &(struct method){.id = QUEUE_DECLARE, .no_wait = roll(dice, 2)});
        if (roll(dice, 3) == 0) {
            method_put(frames, channel, &(struct method){.id = BASIC_ACK, .delivery_tag = step});
            buf_printf(events, "%u settle %u\n", channel, step);
        }
        struct buf bytes = {0};
        roll_bytes(dice, 20 + roll(dice, largest[roll(dice, COUNT_OF(largest))]), &bytes);
        struct cursor c = cursor_over(buf_slice(&bytes));
        struct message message = {.routing_key = slice_of("abcdefghijkl", step), .properties = cursor_bytes(&c, 20)};
        message.body = cursor_rest(&c);
        put_message(frames, channel, &message, false);
        mock_note_publish(channel, &message, events);
        buf_deinit(&bytes);
    }
}

static void interleave(struct dice *dice, struct buf scripts[2], struct buf *out)
{
    while (scripts[0].size || scripts[1].size) {
        struct buf *script = &scripts[roll(dice, 2)];
        struct frame frame;
        if (frame_decode(buf_slice(script), MOCK_FRAME_MAX, &frame) == FRAME_WHOLE) {
            frame_put(out, frame.type, frame.channel, frame.payload);
            buf_drop(script, frame.size + FRAME_OVERHEAD);
        }
    }
}

static void expect_channel_events(const struct buf *all, char channel, const struct buf *expected, int seed)
{
    struct buf own = {0};
    for (const char *line = (char *)all->data; *line; line = strchr(line, '\n') + 1)
        if (*line == channel)
            buf_put(&own, slice_of(line, strcspn(line, "\n") + 1));
    ck_assert_msg(slice_equal(buf_slice(&own), buf_slice(expected)), "seed %d, channel %c", seed, channel);
    buf_deinit(&own);
}

START_TEST(each_channel_keeps_its_order_however_input_is_cut_and_the_session_stalls)
{
    static const uint32_t longest_read[] = {100, 3000, 70000};
    for (int seed = 0; seed < 40; seed++) {
        struct dice dice = dice_seeded(seed);
        struct buf scripts[2] = {0};
        struct buf events[2] = {0};
        struct buf input = {0};
        mock_put_opening(&input);
        for (uint16_t i = 0; i < 2; i++)
            roll_script(&dice, i + 1, &scripts[i], &events[i]);
        interleave(&dice, scripts, &input);
        method_put(&input, 0, &(struct method){.id = CONNECTION_CLOSE});

        struct mock mock;
        mock_init(&mock);
        for (struct cursor c = cursor_over(buf_slice(&input)); !mock.stream.closed;) {
            size_t size = mock.stream.paused ? 0 : 1 + roll(&dice, longest_read[seed % 3]);
            mock_receive(&mock, cursor_bytes(&c, min_u64(size, cursor_left(&c))));
            mock.session.slow = roll(&dice, 2);
            if (roll(&dice, 8) == 0)
                mock_answer(&mock);
            if (roll(&dice, 8) == 0)
                mock_starve(&mock, !mock.session.starved, false);
        }
        for (int i = 0; i < 2; i++) {
            expect_channel_events(&mock.session.events, (char)('1' + i), &events[i], seed);
            buf_deinit(&scripts[i]);
            buf_deinit(&events[i]);
        }
        mock_deinit(&mock);
        buf_deinit(&input);
    }
}
END_TEST

START_TEST(input_may_be_cut_at_any_byte)
{
    struct buf body = {0};
    struct buf input = {0};
    struct buf expected = {0};
    struct dice dice = dice_seeded(1);
    roll_bytes(&dice, 2100, &body); /* Enough to be handled in pieces. */
    struct message message = {.routing_key = SLICE("key"), .properties = SLICE("\0\0"), .body = buf_slice(&body)};
    mock_put_opening(&input);
    put_message(&input, 1, &message, false);
    mock_note_publish(1, &message, &expected);
    for (size_t cut = 0; cut < input.size; cut++) {
        struct mock mock;
        mock_init(&mock);
        mock_receive(&mock, slice_of(input.data, cut));
        expect_events(&mock, "");
        mock_receive(&mock, slice_of(input.data + cut, input.size - cut));
        expect_events(&mock, (char *)expected.data);
        mock_deinit(&mock);
    }
    buf_deinit(&body);
    buf_deinit(&input);
    buf_deinit(&expected);
}
END_TEST

START_TEST(pending_request_holds_up_only_its_own_channel)
{
    struct mock mock;
    start(&mock);
    mock.session.slow = true;
    SEND(&mock, 1, .id = QUEUE_DECLARE);
    SEND(&mock, 1, .id = BASIC_QOS);
    SEND(&mock, 2, .id = BASIC_QOS);
    expect_methods(&mock, "2 basic.qos_ok\n");
    ck_assert(mock_answer(&mock));
    expect_methods(&mock, "1 queue.declare_ok\n1 basic.qos_ok\n");
    mock_deinit(&mock);
}
END_TEST

START_TEST(held_frames_are_bounded)
{
    struct mock mock;
    start(&mock);
    mock.session.slow = true;
    SEND(&mock, 1, .id = QUEUE_DECLARE);
    while (mock.stream.input.size < 1000000)
        send_empty(&mock, 1, "k");
    mock_run(&mock);
    ck_assert(mock.stream.paused);
    ck_assert_uint_gt(mock.stream.input.size, 700000);
    ck_assert(mock_answer(&mock));
    ck_assert(!mock.stream.paused && mock.stream.input.size == 0);
    mock_deinit(&mock);
}
END_TEST

START_TEST(channel_can_be_closed_and_opened_again_without_waiting)
{
    struct mock mock;
    start(&mock);
    mock.session.slow = true;
    SEND(&mock, 1, .id = CHANNEL_CLOSE);
    SEND(&mock, 1, .id = CHANNEL_OPEN);
    send_empty(&mock, 1, "k");
    expect_methods(&mock, "");
    ck_assert(mock_answer(&mock));
    expect_methods(&mock, "1 channel.close_ok\n1 channel.open_ok\n");
    expect_events(&mock, "1 publish k\n");
    mock_deinit(&mock);
}
END_TEST

START_TEST(failed_request_discards_what_was_held_behind_it)
{
    struct mock mock;
    start(&mock);
    mock.session.slow = true;
    SEND(&mock, 1, .id = QUEUE_DECLARE, .passive = true, .no_wait = true);
    send_empty(&mock, 1, "k");
    SEND(&mock, 1, .id = CHANNEL_CLOSE);
    mock_run(&mock);
    ck_assert(mock_answer(&mock));
    expect_methods(&mock, "1 channel.close\n1 channel.close_ok\n");
    expect_events(&mock, "");
    SEND(&mock, 1, .id = CHANNEL_CLOSE_OK);
    SEND(&mock, 1, .id = CHANNEL_OPEN);
    expect_methods(&mock, "1 channel.open_ok\n");
    mock_deinit(&mock);
}
END_TEST

START_TEST(acks_pass_publishes_only_in_an_alarm_and_outside_transactions)
{
    struct mock mock;
    start(&mock);
    SEND(&mock, 1, .id = BASIC_CONSUME);
    SEND(&mock, 2, .id = TX_SELECT);
    mock_starve(&mock, true, false);
    for (uint16_t channel = 2; channel >= 1; channel--) {
        send_empty(&mock, channel, "k");
        SEND(&mock, channel, .id = BASIC_ACK, .delivery_tag = 7);
    }
    expect_events(&mock, "");
    mock_starve(&mock, true, true);
    expect_events(&mock, "1 settle 7\n");
    mock_starve(&mock, false, true);
    expect_events(&mock, "2 publish k\n2 settle 7\n1 publish k\n");
    mock_deinit(&mock);
}
END_TEST

START_TEST(ack_does_not_pass_a_held_command)
{
    struct mock mock;
    start(&mock);
    SEND(&mock, 1, .id = BASIC_CONSUME);
    mock_starve(&mock, true, true);
    send_empty(&mock, 1, "k");
    SEND(&mock, 1, .id = TX_SELECT);
    SEND(&mock, 1, .id = BASIC_ACK, .delivery_tag = 7);
    expect_events(&mock, "");
    mock_deinit(&mock);
}
END_TEST

START_TEST(messages_of_a_client_that_left_are_still_published)
{
    struct mock mock;
    start(&mock);
    mock.session.slow = true;
    SEND(&mock, 1, .id = QUEUE_DECLARE, .no_wait = true);
    send_empty(&mock, 1, "k");
    mock_run(&mock);
    mock.stream.ops->on_end(mock.stream.owner, "closed");
    expect_events(&mock, "");
    ck_assert(mock_answer(&mock));
    expect_events(&mock, "1 publish k\n");
    ck_assert(mock.stream.closed);
    mock_deinit(&mock);
}
END_TEST

START_TEST(congestion_stops_deliveries_at_once_and_input_only_after_many_replies)
{
    static const uint8_t body[MOCK_MAX_MESSAGE_BYTES];
    struct mock mock;
    start(&mock);
    SEND(&mock, 1, .id = BASIC_CONSUME);
    mock_congest(&mock, true);
    send_empty(&mock, 1, "k");
    mock_run(&mock);
    ck_assert(mock.session.congested && !mock.stream.paused);
    for (int i = 0; i < 60; i++)
        put_message(&mock.stream.input, 2, &(struct message){.body = {body, sizeof body}}, true);
    mock_run(&mock);
    ck_assert(mock.stream.paused);
    ck_assert_uint_lt(mock.stream.output.size, 4500000);
    mock_congest(&mock, false);
    ck_assert(!mock.session.congested && mock.stream.input.size == 0);
    mock_deinit(&mock);
}
END_TEST

START_TEST(unread_replies_on_channel_zero_stop_input_too)
{
    struct mock mock;
    start(&mock);
    mock_congest(&mock, true);
    for (int i = 0; i < 400000; i++)
        SEND(&mock, 0, .id = CONNECTION_UPDATE_SECRET);
    mock_run(&mock);
    ck_assert(mock.stream.paused);
    ck_assert_uint_lt(mock.stream.output.size, 4500000);
    mock_congest(&mock, false);
    ck_assert_uint_eq(mock.stream.input.size, 0);
    mock_deinit(&mock);
}
END_TEST

struct reading {
    struct task task;
    struct stream *stream;
};

static void read_in_pass(struct task *task)
{
    struct stream *stream = CONTAINER_OF(task, struct reading, task)->stream;
    buf_drop(&stream->input, stream->ops->on_data(stream->owner, buf_slice(&stream->input)));
}

static void expect_several_turns(bool held)
{
    const size_t all_events_bytes = 100 * strlen("1 publish k\n");
    struct mock mock;
    start(&mock);
    mock.session.slow = mock.session.laborious = true;
    if (held)
        SEND(&mock, 1, .id = QUEUE_DECLARE);
    for (int i = 0; i < 100; i++)
        send_empty(&mock, 1, "k");
    struct reading reading = {.stream = &mock.stream};
    if (held) {
        mock_run(&mock);
        mock_reply(CONTAINER_OF(mock.session.channels.next, struct channel, link));
    } else {
        loop_defer(mock.options.loop, &reading.task, read_in_pass);
    }
    loop_pass(mock.options.loop, 0);
    ck_assert_uint_gt(mock.session.events.size, 0);
    ck_assert_uint_lt(mock.session.events.size, all_events_bytes);
    mock_run(&mock);
    ck_assert_uint_eq(mock.session.events.size, all_events_bytes);
    mock_deinit(&mock);
}

START_TEST(costly_frames_are_spread_over_several_passes)
{
    expect_several_turns(false);
    expect_several_turns(true);
}
END_TEST

SUITE("amqp connection", each_channel_keeps_its_order_however_input_is_cut_and_the_session_stalls,
      input_may_be_cut_at_any_byte, pending_request_holds_up_only_its_own_channel, held_frames_are_bounded,
      channel_can_be_closed_and_opened_again_without_waiting, failed_request_discards_what_was_held_behind_it,
      acks_pass_publishes_only_in_an_alarm_and_outside_transactions, ack_does_not_pass_a_held_command,
      messages_of_a_client_that_left_are_still_published,
      congestion_stops_deliveries_at_once_and_input_only_after_many_replies,
      unread_replies_on_channel_zero_stop_input_too, costly_frames_are_spread_over_several_passes)
