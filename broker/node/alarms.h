/* Memory and disk alarms. One on any node blocks publishers on all of them.
 *
 * A node publishes each of its alarms as a record in TABLE_ALARMS, keyed by its id (u64) and the resource (u8), whose
 * parent is its session: an alarm ends when its node goes down. Its own alarms act at once, majority or not. */
#pragma once
#include "broker/store/store.h"
#include "cluster/cluster.h"

struct alarms;

enum alarm_resource { ALARM_MEMORY, ALARM_DISK, ALARM_RESOURCES };

/* Resident memory above which, and free space below which, an alarm is on. */
struct alarm_limits {
    uint64_t bytes[ALARM_RESOURCES];
};

/* All is borrowed until alarms_free. */
struct alarms_options {
    struct loop *loop;
    const struct log *log;
    struct cluster *cluster;
    struct store *store;
    int directory_fd;
    const struct alarm_limits *limits;
    /* The cluster's alarms changed. `reason` is the text for clients, or NULL. May run inside any function below. */
    void (*on_change)(void *owner, const char *reason);
    void *owner;
};

/* A running node sets a few megabytes aside. Call this before a start writes anything: on a full disk it gives them
 * back, so that the node can start and be drained. */
void alarms_spend_reserve(int directory_fd);

struct alarms *alarms_new(const struct alarms_options *options);
void alarms_free(struct alarms *alarms);

/* Call after changing the limits. Measures, and acts, at once. */
void alarms_limits_changed(struct alarms *alarms);
/* True once the tables show this node's alarms as they are. */
bool alarms_published(const struct alarms *alarms);

bool alarms_on(const struct alarms *alarms, uint64_t node, enum alarm_resource resource);
/* This node's resident memory or free space, as last measured. */
uint64_t alarms_reading(const struct alarms *alarms, enum alarm_resource resource);
/* "memory" or "disk". */
const char *alarm_name(enum alarm_resource resource);
