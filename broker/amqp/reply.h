/* AMQP's reply codes. Every front end and admin operation reports failures with them, in `struct error`, whose text
 * then lacks the code's name: "no queue 'q' in vhost '/'". */
#pragma once
#include <stdbool.h>

enum reply_code {
    REPLY_SUCCESS = 200,
    REPLY_CONTENT_TOO_LARGE = 311,
    REPLY_NO_ROUTE = 312,
    REPLY_NO_CONSUMERS = 313,
    REPLY_CONNECTION_FORCED = 320,
    REPLY_INVALID_PATH = 402,
    REPLY_ACCESS_REFUSED = 403,
    REPLY_NOT_FOUND = 404,
    REPLY_RESOURCE_LOCKED = 405,
    REPLY_PRECONDITION_FAILED = 406,
    REPLY_FRAME_ERROR = 501,
    REPLY_SYNTAX_ERROR = 502,
    REPLY_COMMAND_INVALID = 503,
    REPLY_CHANNEL_ERROR = 504,
    REPLY_UNEXPECTED_FRAME = 505,
    REPLY_RESOURCE_ERROR = 506,
    REPLY_NOT_ALLOWED = 530,
    REPLY_NOT_IMPLEMENTED = 540,
    REPLY_INTERNAL_ERROR = 541,
};

/* Such as "NOT_FOUND". A code that is not listed counts as REPLY_INTERNAL_ERROR. */
const char *reply_name(int code);
/* False for an error that closes only its channel. */
bool reply_closes_connection(int code);
