#include "broker/amqp/content.h"

#include "broker/amqp/amqp_channel.h"
#include "broker/amqp/input.h"

#include <inttypes.h>

enum {
    /* Room for a body is at most this many times what has arrived, so an announced size allocates nothing. */
    GROWTH = 16,
    /* What a connection's unfinished bodies may take, beyond two of the largest messages. */
    SPARE_GATHERED_BYTES = 64 * 1024 * 1024,
};

void content_return_input(struct connection *conn)
{
    struct content *content = conn->borrower;
    if (!content)
        return;
    conn->borrower = NULL;
    struct publication *publication = &content->publication;
    struct slice *parts[] = {&publication->exchange, &publication->routing_key, &publication->properties};
    struct buf copy = {0};
    buf_reserve(&copy, parts[0]->size + parts[1]->size + parts[2]->size);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct slice borrowed = *parts[i];
        parts[i]->data = buf_reserve(&copy, borrowed.size);
        buf_put(&copy, borrowed);
    }
    free(content->copy);
    content->copy = copy.data;
}

static inline void borrow_input(struct amqp_channel *ch)
{
    if (UNLIKELY(ch->conn->borrower && ch->conn->borrower != &ch->content))
        content_return_input(ch->conn);
    ch->conn->borrower = &ch->content;
}

static inline void forget_publication(struct amqp_channel *ch)
{
    if (ch->conn->borrower == &ch->content)
        ch->conn->borrower = NULL;
    if (UNLIKELY(ch->content.copy)) {
        free(ch->content.copy);
        ch->content.copy = NULL;
    }
}

static struct blob *take_message(struct amqp_channel *ch)
{
    struct content *content = &ch->content;
    struct blob *message = content->message;
    if (message)
        ch->conn->gathered_bytes -= content->body_bytes - content->missing_bytes;
    content->message = NULL;
    return message;
}

void content_reset(struct amqp_channel *ch)
{
    forget_publication(ch);
    blob_unref(take_message(ch));
    ch->content.state = CONTENT_NONE;
}

void content_begin(struct amqp_channel *ch, struct slice payload)
{
    struct method method = {0};
    if (UNLIKELY(!method_decode_inline(BASIC_PUBLISH, payload, &method))) {
        input_refuse_method(ch->conn, payload);
        return;
    }
    borrow_input(ch);
    struct content *content = &ch->content;
    content->state = CONTENT_AWAITS_HEADER;
    content->mandatory = method.mandatory;
    content->immediate = method.immediate;
    content->publication.exchange = method.exchange;
    content->publication.routing_key = method.routing_key;
    content->publication.properties = SLICE("");
}

/* NULL if the session refused, which has closed the channel or the connection. */
static inline struct blob *compose(struct amqp_channel *ch, struct slice body)
{
    struct error error;
    ch->content.publication.body = body;
    struct blob *message = channel_compose(ch->channel, &ch->content.publication, &error);
    forget_publication(ch);
    if (UNLIKELY(!message))
        amqp_channel_fail(ch, BASIC_PUBLISH, &error);
    return message;
}

static inline void publish(struct amqp_channel *ch, struct blob *message)
{
    struct error error;
    ch->content.state = CONTENT_NONE;
    if (message &&
        UNLIKELY(!channel_publish(ch->channel, message, ch->content.mandatory, ch->content.immediate, &error)))
        amqp_channel_fail(ch, BASIC_PUBLISH, &error);
}

static void on_header(struct amqp_channel *ch, struct slice payload)
{
    struct connection *conn = ch->conn;
    struct content *content = &ch->content;
    struct content_header header;
    if (UNLIKELY(!content_header_decode(payload, &header))) {
        connection_fail(conn, REPLY_FRAME_ERROR, BASIC_PUBLISH, "cannot decode the content header");
    } else if (UNLIKELY(header.class_id != CONTENT_CLASS)) {
        connection_fail(conn, REPLY_UNEXPECTED_FRAME, BASIC_PUBLISH,
                        "expected content header for class %d, got one for class %u instead", CONTENT_CLASS,
                        header.class_id);
    } else if (UNLIKELY(header.body_bytes > conn->options->max_message_bytes)) {
        struct error error;
        error_set(&error, REPLY_PRECONDITION_FAILED, "message size %" PRIu64 " is larger than configured max size %u",
                  header.body_bytes, conn->options->max_message_bytes);
        channel_note_oversized(ch->channel);
        amqp_channel_fail(ch, BASIC_PUBLISH, &error);
    } else {
        borrow_input(ch);
        content->state = CONTENT_AWAITS_BODY;
        content->publication.properties = header.properties;
        content->body_bytes = content->missing_bytes = header.body_bytes;
        if (!header.body_bytes)
            publish(ch, compose(ch, SLICE("")));
    }
}

static bool make_room(struct amqp_channel *ch, size_t bytes)
{
    struct content *content = &ch->content;
    size_t limit = 2 * (size_t)ch->conn->options->max_message_bytes + SPARE_GATHERED_BYTES;
    if (ch->conn->gathered_bytes + bytes > limit) {
        connection_fail(ch->conn, REPLY_RESOURCE_ERROR, BASIC_PUBLISH, "unfinished messages take more than %zu bytes",
                        limit);
        return false;
    }
    if (content->message->size - content->filled_bytes >= bytes)
        return true;
    size_t arrived = content->body_bytes - content->missing_bytes + bytes;
    if (blob_resize(&content->message, content->filled_bytes + min_u64(content->missing_bytes, GROWTH * arrived)))
        return true;
    connection_fail(ch->conn, REPLY_RESOURCE_ERROR, BASIC_PUBLISH, "no memory for a message of %zu bytes",
                    content->body_bytes);
    return false;
}

__attribute__((noinline)) static void gather(struct amqp_channel *ch, struct slice part)
{
    struct content *content = &ch->content;
    if (!content->message) {
        content->message = compose(ch, SLICE(""));
        if (!content->message)
            return;
        content->filled_bytes = content->message->size;
    }
    if (!make_room(ch, part.size))
        return;
    memcpy(content->message->data + content->filled_bytes, part.data, part.size);
    content->filled_bytes += part.size;
    content->missing_bytes -= part.size;
    ch->conn->gathered_bytes += part.size;
    if (!content->missing_bytes)
        publish(ch, take_message(ch));
}

static void on_body(struct amqp_channel *ch, struct slice part)
{
    struct content *content = &ch->content;
    if (LIKELY(part.size == content->body_bytes && !content->message))
        publish(ch, compose(ch, part));
    else if (part.size <= content->missing_bytes)
        gather(ch, part);
    else
        connection_fail(ch->conn, REPLY_FRAME_ERROR, BASIC_PUBLISH, "the body is longer than its announced %zu bytes",
                        content->body_bytes);
}

void content_continue(struct amqp_channel *ch, const struct frame *frame)
{
    bool awaits_header = ch->content.state == CONTENT_AWAITS_HEADER;
    if (awaits_header && LIKELY(frame->type == FRAME_HEADER))
        on_header(ch, frame->payload);
    else if (!awaits_header && LIKELY(frame->type == FRAME_BODY))
        on_body(ch, frame->payload);
    else
        connection_fail(ch->conn, REPLY_UNEXPECTED_FRAME, BASIC_PUBLISH, "%s",
                        awaits_header ? "expected content header for class 60, got non content header frame instead"
                                      : "expected content body, got non content body frame instead");
}
