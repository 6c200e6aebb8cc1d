/* How a queue behaves: its arguments, its policy and its operator policy, merged with RabbitMQ's precedence. */
#pragma once
#include "broker/queue/queues.h"
#include "cluster/placement.h"

#define RULE_NONE UINT64_MAX

enum overflow { OVERFLOW_DROP_HEAD, OVERFLOW_REJECT, OVERFLOW_REJECT_AND_DEAD_LETTER };
enum locator { LOCATOR_LOCAL, LOCATOR_FEWEST, LOCATOR_RANDOM };

struct rules {
    const struct queue_type *type;
    /* Each is RULE_NONE where nothing sets it. */
    uint64_t ttl_ms, max_length, max_bytes, delivery_limit, expires_ms, consumer_timeout_ms, max_age_ms;
    uint8_t max_priority;
    bool single_active, async_flush;
    enum overflow overflow;
    enum locator locator;
    struct slice dead_letter_exchange, dead_letter_key; /* Each has no pointer where nothing sets it. */
    struct slice lookup_header; /* No pointer: it has no look-up index. Empty: the index has only message ids. */

    size_t copies;
    json_t *nodes; /* The names that `ha-mode: nodes` lists, or NULL. */
    bool manual_sync, promote_on_failure, promote_on_shutdown, async_replication;
};

void rules_init(struct rules *rules, const struct queue_spec *spec, struct queue_policy policy);
void rules_deinit(struct rules *rules);

void rules_wish(const struct rules *rules, const struct cluster *cluster, struct wish *out);
