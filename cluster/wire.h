/* The payloads of the frames that open and watch a link. docs/formats/link.md draws them.
 * Decoders ignore bytes after the last field, where a later feature level may add more. */
#pragma once
#include "cluster/address.h"
#include "cluster/verdict.h"

enum { WIRE_PROTOCOL = 1, WIRE_FEATURE_LEVEL = 2 };

/* A detour is a bulk link that runs through a third member. */
enum link_role { ROLE_CONTROL = 1, ROLE_BULK = 2, ROLE_CLIENT = 3, ROLE_DETOUR = 4 };

/* A client's hello ends after the role. */
struct hello {
    uint16_t protocol;
    enum link_role role;
    uint16_t shard;
    uint32_t feature_level;
    uint64_t cluster, node, incarnation;
    uint64_t target; /* The node that the sender expects at the other end. */
    struct cluster_address address;
    uint64_t via; /* The member that relays a detour. Zero in the other roles. */
};

void hello_encode(const struct hello *hello, struct buf *out);
/* Of a hello in another protocol, only that number is read. */
MUST_USE bool hello_decode(struct slice payload, struct hello *out);

/* The one byte of a refusal. The numbers never change. */
enum refusal {
    REFUSAL_NONE = 0,
    REFUSAL_CROSSED = 1,       /* The two nodes have a link, or are making one in the other direction. */
    REFUSAL_PROTOCOL = 2,      /* The protocol or the shard is not known here. */
    REFUSAL_NO_CLUSTER = 3,    /* The refuser is not a working member of any cluster. */
    REFUSAL_OTHER_CLUSTER = 4, /* It is in another. */
    REFUSAL_OTHER_NODE = 5,    /* It is in this one, but is not the target. */
    REFUSAL_FORGOTTEN = 6,     /* The sender was removed from the cluster. */
    REFUSAL_OUTDATED = 7,      /* The cluster has seen a later incarnation of the sender. */
    REFUSAL_TWIN = 8,          /* A process with the sender's id is running at another address. */
    REFUSAL_FULL = 9,
    REFUSAL_NO_ROUTE = 10, /* It was asked to relay, and is not linked to both ends. */
};

/* Words for the refused node's log, about the refuser. */
const char *refusal_text(uint8_t refusal);

void report_encode(const struct report *report, struct buf *out);
MUST_USE bool report_decode(struct slice payload, struct report *out);
