/* Checks a publication's properties and turns it into a message. */
#include "broker/amqp/rewrite.h"
#include "broker/session/direct_reply.h"
#include "broker/session/permits.h"

static bool read_expiration(struct slice text, struct message *message, struct error *error)
{
    struct cursor c = cursor_over(text);
    bool negative = slice_starts_with(text, SLICE("-"));
    cursor_skip(&c, negative || slice_starts_with(text, SLICE("+")));
    size_t digits = 0;
    while (digits < c.left && c.at[digits] >= '0' && c.at[digits] <= '9')
        digits++;
    if (!slice_to_u64(cursor_bytes(&c, digits), &message->ttl_ms))
        message->ttl_ms = UINT64_MAX;
    message->expires = true;
    struct slice rest = cursor_rest(&c);
    if (!digits)
        return error_set(error, REPLY_PRECONDITION_FAILED, "invalid expiration '%.*s': no_integer", SLICE_ARGS(text));
    if (rest.size)
        return error_set(error, REPLY_PRECONDITION_FAILED, "invalid expiration '%.*s': {leftover_string,\"%.*s\"}",
                         SLICE_ARGS(text), SLICE_ARGS(rest));
    return message->ttl_ms <= (negative ? 0 : MESSAGE_MAX_TTL_MS) ||
           error_set(error, REPLY_PRECONDITION_FAILED, "invalid expiration '%.*s': {%s,%.*s}", SLICE_ARGS(text),
                     negative ? "value_negative" : "value_too_large", SLICE_ARGS(text));
}

/* Finds the items of the BCC header. They have no pointer if there is none. */
static bool read_headers(struct slice headers, struct slice *blind_keys, struct error *error)
{
    if (!table_valid(headers))
        return error_set(error, REPLY_FRAME_ERROR, "malformed headers table");
    struct cursor c = cursor_over(headers);
    struct slice name;
    struct field value;
    while (table_next(&c, &name, &value)) {
        bool blind = slice_equal(name, SLICE("BCC"));
        if (!blind && !slice_equal(name, SLICE("CC")))
            continue;
        if (value.type != 'A')
            return error_set(error, REPLY_PRECONDITION_FAILED,
                             "invalid message: {unacceptable_type_in_header,\"%.*s\",%s}", SLICE_ARGS(name),
                             field_type_name(value));
        if (blind && !blind_keys->data)
            *blind_keys = value.bytes;
    }
    return true;
}

/* The message with its BCC header hidden, and with the channel's own address for direct reply-to. */
__attribute__((noinline)) static struct blob *encode_rewritten(const struct channel *channel, struct message message,
                                                               struct properties properties, bool direct_reply)
{
    struct buf headers = {0};
    struct buf wire = {0};
    struct reply_address address;
    if (message.blind_keys.data) {
        rewrite_without(properties.headers, SLICE("BCC"), &headers);
        properties.headers = buf_slice(&headers);
    }
    if (direct_reply)
        properties.reply_to = direct_reply_address(channel, &address);
    properties_encode(&properties, &wire);
    message.properties = buf_slice(&wire);
    struct blob *blob = message_encode(channel->sessions->messages, &message);
    buf_deinit(&wire);
    buf_deinit(&headers);
    return blob;
}

static bool read_properties(struct channel *channel, struct message *message, struct properties *properties,
                            struct error *error)
{
    if (!properties_decode(message->properties, properties))
        return error_set(error, REPLY_FRAME_ERROR, "malformed message properties");
    message->persistent = properties->delivery_mode == DELIVERY_MODE_PERSISTENT;
    message->priority = properties->priority;
    return (!properties->headers.size || read_headers(properties->headers, &message->blind_keys, error)) &&
           (!(properties->present & PROPERTY_USER_ID) ||
            permit_user_id(channel->session, properties->user_id, error)) &&
           (!(properties->present & PROPERTY_EXPIRATION) || read_expiration(properties->expiration, message, error));
}

FLAT struct blob *channel_compose(struct channel *channel, const struct publication *publication, struct error *error)
{
    /* The last two slices were stored field by field just now, and one load of both fields would wait for that. */
    struct message message = {.exchange = publication->exchange,
                              .routing_key = publication->routing_key,
                              .properties = slice_of(publication->properties.data, publication->properties.size),
                              .body = slice_of(publication->body.data, publication->body.size)};
    struct properties properties;
    if (!read_properties(channel, &message, &properties, error))
        return NULL;
    bool direct_reply = slice_equal(properties.reply_to, SLICE(DIRECT_REPLY_QUEUE));
    if (direct_reply && !channel->inbox) {
        error_set(error, REPLY_PRECONDITION_FAILED, "fast reply consumer does not exist");
        return NULL;
    }
    struct blob *blob = direct_reply || message.blind_keys.data
                            ? encode_rewritten(channel, message, properties, direct_reply)
                            : message_encode(channel->sessions->messages, &message);
    if (!blob)
        error_set(error, REPLY_RESOURCE_ERROR, "no memory for the message");
    return blob;
}
