/* Counts and rates for the rows of operations, under the names of RabbitMQ's HTTP API.
 *
 * Each node counts what its own clients do, and a row has the sum over the nodes that answer. So a failover changes
 * no count, a node that goes down takes only its own clients' counts along, and no rate of a counter is negative. */
#pragma once
#include "broker/admin/request.h"
#include "broker/routing/exchange.h"
#include "broker/stats/meter.h"

/* RATES_TOTALS is for the overview, the nodes and the virtual hosts. */
enum rates_subject { RATES_TOTALS = 1, RATES_EXCHANGES = 2 };

/* A chart has a sample every step_s, back to age_s ago. Zeros ask for none. */
struct rates_chart {
    uint32_t age_s, step_s;
};

struct rates_query {
    unsigned subjects;
    uint64_t only;          /* The identity of the one exchange that is wanted, or zero. */
    const uint64_t *queues; /* The identities of the queues that are wanted. */
    size_t queue_count;
    struct rates_chart lengths, rates; /* For the overview. */
};

/* A step: asks every node. It leaves the request's result and state alone. */
void rates_gather(struct request *request, struct rates_query query, operation_step *next);

/* After that step, each of these adds fields to a row. A field X comes with X_details, which has its rate. */
/* message_stats once it has had traffic, the details of its lengths, and the ages of its oldest messages. */
void rates_of_queue(const struct request *request, const struct handle *queue, json_t *row);
/* message_stats once it has had traffic. */
void rates_of_exchange(const struct request *request, const struct exchange *exchange, json_t *row);
/* message_stats once it has had traffic, its queues' lengths, recv_oct and send_oct. */
void rates_of_vhost(const struct request *request, struct slice name, json_t *row);
/* The churn of connections, channels and queues. */
void rates_of_node(const struct request *request, uint64_t member, json_t *row);
/* message_stats, queue_totals and churn_rates, and object_totals with connections, channels and consumers.
 * `vhosts` is an array of the names to sum, or NULL for the whole cluster. Only the latter has charts. */
void rates_of_overview(const struct request *request, const json_t *vhosts, json_t *row);

/* These need no step. The first adds message_stats once there was traffic, and the second the details of octets. */
void rates_of_channel(const struct meter *meter, json_t *row);
void rates_of_connection(const struct meter *meter, json_t *row);
