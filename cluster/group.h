/* Mirror groups: one for each queue, on every node. A group follows its row in the tables, keeps this node's copy,
 * and takes this node's part in promotion. mirror.h is what a master calls for each message.
 *
 * Every change of authority is a transaction guarded by the row's version. The master proposes changes of its slaves,
 * and the successor proposes its own promotion. */
#pragma once
#include "cluster/entry.h"
#include "cluster/placement.h"
#include "common/log.h"
#include "common/loop.h"
#include "common/ranges.h"

struct groups;
struct group;
/* The host's: one copy of one group, and the place that holds them all. */
struct backlog;
struct store;

/* How groups reach stored entries. None of these runs a callback. */
struct group_storage {
    /* Call group_loaded when a read that gave ENTRY_LOADING is worth repeating, and when damage is found. */
    struct backlog *(*open)(void *owner, uint64_t group, uint64_t copy);
    void (*close)(struct backlog *backlog);
    void (*destroy)(struct backlog *backlog);
    bool (*damaged)(const struct backlog *backlog);
    void (*mend)(struct backlog *backlog);
    bool (*refuses)(const struct backlog *backlog);
    uint64_t (*add)(struct backlog *backlog, const struct entry *entry);
    enum entry_read (*read)(struct backlog *backlog, uint64_t id, struct entry *out);
    void (*count_delivery)(struct backlog *backlog, uint64_t first, uint64_t last);
    void (*remove)(struct backlog *backlog, uint64_t first, uint64_t last);
    const struct ranges *(*live)(const struct backlog *backlog);
    uint64_t (*barrier)(struct store *store);
    enum ticket_state (*ticket_state)(const struct store *store, uint64_t ticket);
    /* Call groups_stored once this ticket, or an earlier one that was asked for, is no longer pending. */
    void (*wait)(void *host, uint64_t ticket);
};

/* Only on_added and on_removed run outside the group's own life. None runs inside a function of mirror.h. */
struct group_ops {
    /* Returns the group's owner, which the others are given, or NULL if the definition cannot be read. */
    void *(*on_added)(void *host, struct group *group, struct slice definition);
    void (*on_removed)(void *owner);
    /* This node begins or ceases to be the master. `fresh` means that the group has had no master before. */
    void (*on_lead)(void *owner, bool fresh);
    void (*on_yield)(void *owner);
    /* The row changed. */
    void (*on_moved)(void *owner);
    /* On the master: slaves have acknowledged more, or fewer are waited for. */
    void (*on_progress)(void *owner);
    void (*wish)(void *owner, struct wish *out);
    /* For logs, such as "queue 'q' in vhost '/'". */
    const char *(*title)(void *owner);
};

struct groups_options {
    struct loop *loop;
    const struct log *log;
    struct cluster *cluster;
    struct store *store;
    const struct group_storage *storage;
    const struct group_ops *ops;
    void *host;
};

struct groups *groups_new(const struct groups_options *options);
/* Reports the groups that are in the tables, and follows them from then on. */
void groups_start(struct groups *groups);
/* Reports each group as removed, and leaves its copy stored. */
void groups_free(struct groups *groups);
void groups_stored(struct groups *groups);

/* Adds to txn the creation of a group under this key. It conflicts if the key is taken by a group that is not lost. */
void groups_create(struct groups *groups, struct mnesia_txn *txn, struct slice key, const struct placement *placement,
                   struct slice definition, const struct mnesia_ties *ties);

/* The owner of the group with this id, or NULL. */
void *groups_find(struct groups *groups, uint64_t id);
/* How many groups have their master on this node. */
size_t groups_led_by(const struct groups *groups, uint64_t node);

/* The `created` stamp of its row. */
uint64_t group_id(const struct group *group);
uint64_t group_version(const struct group *group);
uint64_t group_epoch(const struct group *group);
uint64_t group_master(const struct group *group);
struct slice group_key(const struct group *group);
void group_placement(const struct group *group, struct placement *out);
/* This node's copy, or NULL. */
struct backlog *group_backlog(const struct group *group);

enum group_health {
    GROUP_RUNNING,
    GROUP_FAILING_OVER,
    GROUP_STRANDED, /* Every copy that could take over is down. */
    GROUP_LOST,     /* None ever can, and it is about to be deleted. */
};

enum group_health group_health(const struct group *group);

void group_loaded(struct group *group);
/* Call when the wish may have changed. */
void group_review(struct group *group);

/* On the master: makes `heir` the master as soon as it has a synchronised copy. Zero calls that off. */
void group_move(struct group *group, uint64_t heir);
/* On the master: hands over to the oldest synchronised slave. */
void group_step_down(struct group *group);
/* True while a hand-over is wanted and has a slave to go to. group_stay calls it off. */
bool group_stepping_down(const struct group *group);
void group_stay(struct group *group);
/* On the master: starts or stops fetching by slaves under manual synchronisation. */
void group_synchronise(struct group *group, bool wanted);
/* On the master: how many entries that slave still has to fetch. */
uint64_t group_missing(const struct group *group, uint64_t node);
/* On the master: the bytes that were sent to that slave and that it has yet to sync. */
uint64_t group_lag_bytes(const struct group *group, uint64_t node);
