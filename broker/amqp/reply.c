#include "broker/amqp/reply.h"

#include "common/base.h"

static const struct reply {
    int code;
    bool closes_connection;
    const char *name;
} replies[] = {
    {REPLY_SUCCESS, false, "REPLY_SUCCESS"},
    {REPLY_CONTENT_TOO_LARGE, false, "CONTENT_TOO_LARGE"},
    {REPLY_NO_ROUTE, false, "NO_ROUTE"},
    {REPLY_NO_CONSUMERS, false, "NO_CONSUMERS"},
    {REPLY_CONNECTION_FORCED, true, "CONNECTION_FORCED"},
    {REPLY_INVALID_PATH, true, "INVALID_PATH"},
    {REPLY_ACCESS_REFUSED, false, "ACCESS_REFUSED"},
    {REPLY_NOT_FOUND, false, "NOT_FOUND"},
    {REPLY_RESOURCE_LOCKED, false, "RESOURCE_LOCKED"},
    {REPLY_PRECONDITION_FAILED, false, "PRECONDITION_FAILED"},
    {REPLY_FRAME_ERROR, true, "FRAME_ERROR"},
    {REPLY_SYNTAX_ERROR, true, "SYNTAX_ERROR"},
    {REPLY_COMMAND_INVALID, true, "COMMAND_INVALID"},
    {REPLY_CHANNEL_ERROR, true, "CHANNEL_ERROR"},
    {REPLY_UNEXPECTED_FRAME, true, "UNEXPECTED_FRAME"},
    {REPLY_RESOURCE_ERROR, true, "RESOURCE_ERROR"},
    {REPLY_NOT_ALLOWED, true, "NOT_ALLOWED"},
    {REPLY_NOT_IMPLEMENTED, true, "NOT_IMPLEMENTED"},
    {REPLY_INTERNAL_ERROR, true, "INTERNAL_ERROR"},
};

static const struct reply *find(int code)
{
    size_t i = 0;
    while (i + 1 < COUNT_OF(replies) && replies[i].code != code)
        i++;
    return &replies[i];
}

const char *reply_name(int code)
{
    return find(code)->name;
}

bool reply_closes_connection(int code)
{
    return find(code)->closes_connection;
}
