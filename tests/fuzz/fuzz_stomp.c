/* A client's frames, after one octet that picks the version and the size of each read. Each frame is mapped to AMQP and
 * back. The same bytes also stand for the request that opens a WebSocket. */
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/front/upgrade.h"
#include "broker/stomp/mapping.h"

enum { MAX_BODY_BYTES = 1 << 16 };

/* Whatever the properties hold, one whole frame comes out. */
static void check_delivery(const struct message *message, enum stomp_version version)
{
    struct stomp_reader reader = {.version = version};
    struct stomp_frame frame;
    struct buf wire = {0};
    struct error error;
    size_t size;
    buf_put(&wire, SLICE("MESSAGE\n"));
    stomp_put_message_headers(&wire, version, message, SLICE("amq.topic"));
    stomp_put_body(&wire, message->body, true);
    if (stomp_decode(&reader, buf_slice(&wire), MAX_BODY_BYTES, &frame, &size, &error))
        ASSERT(size == wire.size - 1 && slice_equal(frame.body, message->body));
    else
        ASSERT(strstr(error.text, "more than"));
    buf_deinit(&wire);
    buf_deinit(&reader.unescaped);
}

static void check_frame(const struct stomp_frame *frame, enum stomp_version version)
{
    struct destination to;
    struct properties properties;
    struct buf arguments = {0}, wire = {0};
    struct error error;
    if (stomp_queue_arguments(frame, &arguments, &error) && stomp_consumer_arguments(frame, &arguments, &error))
        ASSERT(table_valid(buf_slice(&arguments)));
    if (destination_parse(stomp_header(frame, SLICE("destination")), SLICE("amq.topic"), &to, &error) &&
        stomp_to_properties(frame, (struct slice){0}, &wire, &error)) {
        ASSERT(properties_decode(buf_slice(&wire), &properties) && table_valid(properties.headers));
        struct message message = {to.exchange, to.key, buf_slice(&wire), .body = frame->body};
        check_delivery(&message, version);
        message.properties = frame->body;
        check_delivery(&message, version);
    }
    buf_deinit(&arguments);
    buf_deinit(&wire);
}

static void check_upgrade(struct slice request)
{
    struct upgrade_options options = {.path = "/ws", .subprotocols = (const char *[]){"v12.stomp", NULL}};
    struct buf response = {0};
    struct error error;
    bool foreign, accepted = upgrade_answer(&options, request, &response, &foreign, &error);
    ASSERT(slice_starts_with(buf_slice(&response), accepted ? SLICE("HTTP/1.1 101") : SLICE("HTTP/1.1 4")));
    buf_deinit(&response);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor c = cursor_over(slice_of(data, size));
    uint8_t choice = cursor_u8(&c);
    struct stomp_reader reader = {.version = choice % 3};
    struct stomp_frame frame;
    struct error error;
    check_upgrade(slice_of(c.at, cursor_left(&c)));
    for (size_t seen = 0, used = 0; seen < cursor_left(&c) || used; seen -= used) {
        seen = min_u64(seen + 1 + choice, cursor_left(&c));
        if (!stomp_decode(&reader, slice_of(c.at, seen), MAX_BODY_BYTES, &frame, &used, &error))
            break;
        ASSERT(used <= seen);
        cursor_skip(&c, used);
        if (frame.command.size)
            check_frame(&frame, reader.version);
    }
    buf_deinit(&reader.unescaped);
    return 0;
}
