/* Members and sessions as the tables hold them, and the transaction steps that change them.
 *
 *   TABLE_CLUSTER   "census"          Rewritten by each change of a member, so that such changes run one at a time.
 *                   "uptime"          Replaced when the whole cluster has restarted.
 *                   "gone" + node id  A member that was removed. Its id is never admitted again.
 *   TABLE_MEMBERS   node id           A profile.
 *   TABLE_SESSIONS  node id + stamp   A child of the member and of "uptime". Its key is never used again. */
#pragma once
#include "cluster/address.h"

/* What a member says of itself. */
struct profile {
    char name[CLUSTER_NAME_BYTES];
    struct cluster_address address;
    uint64_t incarnation, started_wall_ms; /* Zero until its first session. */
    uint32_t feature_level;
    enum duty duty;
    bool ram;
    bool abstains; /* It is not to vote. */
};

void profile_encode(const struct profile *profile, struct buf *out);
void profile_decode(struct cursor *c, struct profile *out);

struct census_entry {
    struct member member;
    struct profile profile;
    uint8_t session_key[2 * sizeof(uint64_t)];
};

struct census {
    struct mnesia *db;
    struct mnesia_subscriber members, sessions;
    void (*on_change)(struct census *census);
    size_t count;
    struct census_entry entries[CLUSTER_MAX_MEMBERS]; /* Oldest first. */
};

/* on_change runs inside the tables' callbacks, and inside this function. */
void census_init(struct census *census, struct mnesia *db, void (*on_change)(struct census *census));
void census_deinit(struct census *census);

/* NULL if there is none. */
const struct census_entry *census_get(const struct census *census, uint64_t node);
const struct census_entry *census_named(const struct census *census, const char *name);
bool census_gone(const struct census *census, uint64_t node);
/* True if some other member is a disk node that has been up. */
bool census_other_disk(const struct census *census, uint64_t node);
/* The highest that every member understands. */
uint32_t census_feature_level(const struct census *census);

/* The stamp of the uptime record, or zero. */
uint64_t census_uptime(const struct census *census);
struct mnesia_ref census_uptime_ref(void);
struct mnesia_ref census_session_ref(const struct census_entry *entry);

/* A transaction that fails if any member has changed since this node's tables were as they are now. */
struct mnesia_txn *census_txn(const struct census *census);
void census_put(struct mnesia_txn *txn, uint64_t node, const struct profile *profile);
void census_remove(struct mnesia_txn *txn, uint64_t node);
/* Ends every session, and all else that does not outlive a restart of the whole cluster. */
void census_restart_uptime(struct mnesia_txn *txn);
void census_open_session(const struct census *census, struct mnesia_txn *txn, uint64_t node);
/* Accepts a member without one. */
void census_end_session(struct mnesia_txn *txn, const struct census_entry *entry);
