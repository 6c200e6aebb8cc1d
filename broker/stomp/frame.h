/* STOMP 1.0 to 1.2 on the wire. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

/* Before CONNECT a connection has 1.0, whose headers have no escapes. */
enum stomp_version { STOMP_1_0, STOMP_1_1, STOMP_1_2 };

enum { STOMP_MAX_HEADERS = 256, STOMP_MAX_HEAD_BYTES = 64 << 10 };

struct stomp_header {
    struct slice name, value;
};

/* It points into the input and the reader. Of headers with one name, only the first is here. */
struct stomp_frame {
    struct slice command; /* Empty for heart-beats. */
    struct slice body;
    size_t header_count;
    struct stomp_header headers[STOMP_MAX_HEADERS];
};

/* One for each connection. A zeroed reader is ready. Deinit `unescaped` at the end. */
struct stomp_reader {
    enum stomp_version version;
    size_t searched; /* Bytes of the first frame that are known not to end its body. */
    struct buf unescaped;
};

/* Reads the first frame, or a run of heart-beats. *size is zero if it is incomplete. */
MUST_USE bool stomp_decode(struct stomp_reader *reader, struct slice input, size_t max_body_bytes,
                           struct stomp_frame *out, size_t *size, struct error *error);

/* The result has no pointer if the frame has no such header. */
struct slice stomp_header(const struct stomp_frame *frame, struct slice name);

/* Write a command and a line feed, then headers, then the body. */
/* Appends text as part of a header, with the version's escapes. It must hold no NUL. */
void stomp_put_text(struct buf *out, enum stomp_version version, struct slice text);
/* Leaves out a header that the version cannot express. */
void stomp_put_header(struct buf *out, enum stomp_version version, struct slice name, struct slice value);
void stomp_put_number(struct buf *out, uint64_t number);
/* Ends the frame. `measured` adds a content-length. */
void stomp_put_body(struct buf *out, struct slice body, bool measured);
