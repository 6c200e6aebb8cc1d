/* A whole connection. The input is a list of steps, each an octet that says what happens, followed by its bytes. */
#include "tests/broker/amqp/mock.h"

enum step {
    STEP_BYTES,      /* A short string, as it is. */
    STEP_FRAME,      /* A type, a channel and a short string, framed. */
    STEP_LONG_BYTES, /* Sixteen zeroes for each unit of an octet. */
    STEP_ANSWER,
    STEP_SLOW,
    STEP_CREDIT,
    STEP_ALARM,
    STEP_CONGEST,
    STEP_EVICT,
    STEP_END,
    STEP_COUNT,
};

static void put_frame(struct cursor *c, struct buf *out)
{
    uint8_t type = cursor_u8(c);
    uint8_t channel = cursor_u8(c);
    frame_put(out, type, channel, cursor_shortstr(c));
}

static void take_step(struct mock *mock, struct cursor *c)
{
    static const uint8_t zeroes[16 * UINT8_MAX];
    struct stream *stream = &mock->stream;
    struct session *session = &mock->session;
    switch (cursor_u8(c) % STEP_COUNT) {
    case STEP_BYTES:
        buf_put(&stream->input, cursor_shortstr(c));
        break;
    case STEP_FRAME:
        put_frame(c, &stream->input);
        return; /* So that several frames come in one read. */
    case STEP_LONG_BYTES:
        buf_put(&stream->input, slice_of(zeroes, (size_t)16 * cursor_u8(c)));
        break;
    case STEP_ANSWER:
        mock_answer(mock);
        break;
    case STEP_SLOW:
        session->slow = !session->slow;
        break;
    case STEP_CREDIT:
        mock_starve(mock, !session->starved, false);
        break;
    case STEP_ALARM:
        mock_starve(mock, !session->starved, true);
        break;
    case STEP_CONGEST:
        mock_congest(mock, !stream->congested);
        break;
    case STEP_EVICT:
        if (session->open)
            session->options.ops->on_evict(session->options.owner, &(struct error){REPLY_CONNECTION_FORCED, "evicted"});
        break;
    default:
        stream->input.size = 0;
        stream->ops->on_end(stream->owner, "closed");
        cursor_rest(c);
    }
    mock_run(mock);
}

/* Whatever came in, whole frames go out, or the protocol header. */
static void check_output(struct slice output)
{
    struct cursor c = cursor_over(slice_equal(output, PROTOCOL_HEADER) ? SLICE("") : output);
    while (cursor_left(&c)) {
        struct frame frame;
        struct method method;
        bool whole = frame_decode(slice_of(c.at, cursor_left(&c)), UINT32_MAX, &frame) == FRAME_WHOLE;
        ASSERT(whole && (frame.type != FRAME_METHOD || method_decode(frame.payload, &method)));
        cursor_skip(&c, frame.size + FRAME_OVERHEAD);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mock mock;
    mock_init(&mock);
    struct cursor c = cursor_over(slice_of(data, size));
    if (cursor_u8(&c) & 1)
        mock_open(&mock);
    while (cursor_left(&c) && !mock.stream.closed)
        take_step(&mock, &c);
    mock_run(&mock);
    while (mock_answer(&mock))
        continue;
    check_output(buf_slice(&mock.stream.output));
    mock_deinit(&mock);
    return 0;
}
