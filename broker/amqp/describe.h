/* What operators are shown of a connection. server.h lists the columns. */
#pragma once
#include <jansson.h>

/* The session's `describe` callback, whose owner is a connection. */
void describe_connection(void *owner, json_t *row);
