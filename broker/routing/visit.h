/* Keeps the routing of one message from doing anything twice. */
#pragma once
#include "broker/routing/index.h"

/* Sets the mark. False if this message had already set it. */
static inline bool route_first_visit(const struct route *route, uint64_t *mark)
{
    if (*mark == route->serial)
        return false;
    *mark = route->serial;
    return true;
}
