/* The numbers of the broker's tables, and the keys of things in a virtual host. Both are stored and never change. */
#pragma once
#include "cluster/tables.h"
#include "common/slice.h"

enum {
    TABLE_QUEUES = TABLE_GROUPS,     /* By scoped key. */
    TABLE_VHOSTS = TABLE_FIRST_FREE, /* By name. */
    TABLE_EXCHANGES,                 /* By scoped key. */
    TABLE_BINDINGS,
    TABLE_POLICIES,
    TABLE_OPERATOR_POLICIES,
    TABLE_USERS,
    TABLE_PERMISSIONS,
    TABLE_TOPIC_PERMISSIONS,
    TABLE_PARAMETERS,
    TABLE_ALARMS,
    TABLE_CONNECTIONS, /* Only those of virtual hosts that limit them. */
    TABLE_MQTT_SESSIONS,
    TABLE_MQTT_RETAINED,
};

struct scoped_key {
    uint8_t bytes[1 + 2 * UINT8_MAX];
};

/* The virtual host's name after its one-byte length, then the thing's name. The result points into *room. */
static inline struct slice scoped_key(struct scoped_key *room, struct slice vhost, struct slice name)
{
    ASSERT(vhost.size <= UINT8_MAX && name.size <= UINT8_MAX);
    room->bytes[0] = (uint8_t)vhost.size;
    if (vhost.size)
        memcpy(room->bytes + 1, vhost.data, vhost.size);
    if (name.size)
        memcpy(room->bytes + 1 + vhost.size, name.data, name.size);
    return slice_of(room->bytes, 1 + vhost.size + name.size);
}
