/* The file that says who a node is, which cluster it is in, and where its peers were last known to be.
 * RAM nodes keep it too. docs/formats/link.md draws it. */
#pragma once
#include "cluster/address.h"

/* The numbers are stored. */
enum standing {
    STANDING_BLANK = 0,     /* In no cluster yet. */
    STANDING_FOUNDING = 1,  /* Its new cluster's first transaction may not be on disk. */
    STANDING_MEMBER = 2,    /* Its cluster has admitted it. */
    STANDING_FORGOTTEN = 3, /* Its cluster has removed it. */
    STANDING_OUTDATED = 4,  /* Its cluster has seen a later incarnation. */
};

struct contact {
    uint64_t node;
    struct cluster_address address;
};

struct contacts {
    size_t count;
    struct contact items[CLUSTER_MAX_MEMBERS];
};

void contacts_encode(const struct contacts *contacts, struct buf *out);
void contacts_decode(struct cursor *c, struct contacts *out);
bool contacts_equal(const struct contacts *a, const struct contacts *b);

struct identity {
    uint64_t node, incarnation, cluster;
    enum standing standing;
    bool ram;
    bool wiping; /* What an earlier identity stored may still be there, and must be discarded first. */
    struct contacts peers;
};

/* A directory without the file gives a zeroed identity. Refuses a file that is damaged or of a newer format. */
MUST_USE bool identity_load(const char *directory, struct identity *out, struct error *error);
/* Replaces the file, all or nothing, and blocks until that is on disk. */
MUST_USE bool identity_save(const char *directory, const struct identity *identity, struct error *error);
