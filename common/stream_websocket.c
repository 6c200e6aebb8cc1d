/* WebSocket frames, between a stream's owner and its TLS or socket. wslay sees only memory. */
#include "common/cursor.h"
#include "common/ring.h"
#include "common/stream_private.h"
#include "common/utf8.h"

#include <stdlib.h>
#include <wslay/wslay.h>

enum { MAX_UNSENT_PONGS = 1024 };

struct websocket {
    wslay_event_context_ptr wslay;
    bool text;
    struct ring starts; /* Of the messages in stream->unframed, after the first. */
    struct cursor framed;
    uint8_t *payload_end; /* Payloads are gathered in the memory that their frames were read from. */
    bool in_control_frame;
};

static ssize_t on_read(wslay_event_context_ptr wslay, uint8_t *out, size_t room, UNUSED int flags, void *owner)
{
    struct cursor *framed = &((struct stream *)owner)->websocket->framed;
    size_t size = min_u64(room, cursor_left(framed));
    cursor_copy(framed, out, size);
    if (!size)
        wslay_event_set_error(wslay, WSLAY_ERR_WOULDBLOCK);
    return size ? (ssize_t)size : -1;
}

static ssize_t on_write(UNUSED wslay_event_context_ptr wslay, const uint8_t *data, size_t size, UNUSED int flags,
                        void *owner)
{
    struct stream *stream = owner;
    buf_put(spool_open(stream->net, &stream->output), slice_of(data, size));
    return (ssize_t)size;
}

static void on_frame(UNUSED wslay_event_context_ptr wslay, const struct wslay_event_on_frame_recv_start_arg *frame,
                     void *owner)
{
    ((struct stream *)owner)->websocket->in_control_frame = wslay_is_ctrl_frame(frame->opcode);
}

static void on_payload(UNUSED wslay_event_context_ptr wslay, const struct wslay_event_on_frame_recv_chunk_arg *chunk,
                       void *owner)
{
    struct websocket *websocket = ((struct stream *)owner)->websocket;
    if (!websocket->in_control_frame && chunk->data_length)
        websocket->payload_end = mempcpy(websocket->payload_end, chunk->data, chunk->data_length);
}

void stream_speak_websocket(struct stream *stream, bool text, bool foreign)
{
    static const struct wslay_event_callbacks callbacks = {.recv_callback = on_read,
                                                           .send_callback = on_write,
                                                           .on_frame_recv_start_callback = on_frame,
                                                           .on_frame_recv_chunk_callback = on_payload};
    struct websocket *websocket = stream->websocket = xcalloc(1, sizeof *websocket);
    int failure = wslay_event_context_server_init(&websocket->wslay, &callbacks, stream);
    ASSERT(!failure);
    wslay_event_config_set_no_buffering(websocket->wslay, 1);
    websocket->text = text;
    stream->peer.web = true;
    stream->peer.loopback &= !foreign;
}

void stream_websocket_free(struct websocket *websocket)
{
    if (!websocket)
        return;
    wslay_event_context_free(websocket->wslay);
    ring_deinit(&websocket->starts);
    free(websocket);
}

bool stream_websocket_open(struct stream *stream, struct buf *input, size_t from, struct error *why)
{
    struct websocket *websocket = stream->websocket;
    if (input->size == from)
        return true;
    websocket->framed = cursor_over(slice_of(input->data + from, input->size - from));
    websocket->payload_end = input->data + from;
    int failure = wslay_event_recv(websocket->wslay);
    input->size = (size_t)(websocket->payload_end - input->data);
    if (wslay_event_get_close_received(websocket->wslay))
        return error_set(why, 0, STREAM_CLOSED_BY_PEER);
    if (failure || !wslay_event_get_read_enabled(websocket->wslay))
        return error_set(why, 0, "malformed WebSocket frame");
    return !stream->blocked || wslay_event_get_queued_msg_count(websocket->wslay) <= MAX_UNSENT_PONGS ||
           error_set(why, 0, "WebSocket error: the peer sends pings and does not read");
}

struct buf *stream_websocket_output(struct stream *stream)
{
    if (stream->websocket->text && spool_size(&stream->unframed))
        *RING_PUSH(&stream->websocket->starts, size_t) = spool_size(&stream->unframed);
    return spool_open(stream->net, &stream->unframed);
}

/* A browser gives up on a text message that is not UTF-8. After a close frame, wslay refuses messages. */
static void send_message(struct websocket *websocket, struct slice bytes)
{
    uint8_t opcode = websocket->text && utf8_valid(bytes) ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME;
    if (bytes.size &&
        !wslay_event_queue_msg(websocket->wslay, &(struct wslay_event_msg){opcode, bytes.data, bytes.size}))
        wslay_event_send(websocket->wslay);
}

void stream_websocket_seal(struct stream *stream)
{
    struct websocket *websocket = stream->websocket;
    struct slice all = spool_slice(&stream->unframed);
    struct cursor c = cursor_over(all);
    for (; websocket->starts.count; ring_pop(&websocket->starts))
        send_message(websocket, cursor_bytes(&c, *RING_AT(&websocket->starts, size_t, 0) - (all.size - c.left)));
    send_message(websocket, cursor_rest(&c));
    ring_trim(&websocket->starts);
    spool_use(stream->net, &stream->unframed, all.size);
    if (stream->finishing)
        wslay_event_queue_close(websocket->wslay, WSLAY_CODE_NORMAL_CLOSURE, NULL, 0);
    if (!stream->blocked || stream->finishing)
        wslay_event_send(websocket->wslay);
}
