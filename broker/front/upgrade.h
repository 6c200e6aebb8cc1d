/* The HTTP request that opens a WebSocket (RFC 6455). A stream that passes goes to its front end like any other.
 *
 * A browser lets any page connect to any address, loopback included. So a request whose Origin is anything but this
 * very listener under a loopback name does not count as coming from loopback. */
#pragma once
#include "broker/session/client_logs.h"
#include "common/stream.h"

/* All that they point to is borrowed while there are upgrades. */
struct upgrade_options {
    struct loop *loop;
    struct client_logs *logs;
    uint64_t timeout_ms;
    const char *path;
    const char *const *subprotocols; /* Best first. Ends with NULL. */
    bool text;                       /* Send text messages where possible. */
    void (*accept)(void *owner, struct stream *stream, SSL *tls);
    void *owner;
};

/* Takes the stream and `tls`, which may be NULL. The upgrade is in `list` until it has ended. */
void upgrade_start(const struct upgrade_options *options, struct list *list, struct stream *stream, SSL *tls);
/* Closes those of the list. */
void upgrades_stop(struct list *list);

enum { UPGRADE_MAX_REQUEST_BYTES = 32 << 10 };

/* Appends the response to a whole request. False, with the cause in *error, if that is a refusal. */
MUST_USE bool upgrade_answer(const struct upgrade_options *options, struct slice request, struct buf *response,
                             bool *foreign, struct error *error);
