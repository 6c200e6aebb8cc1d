/* The command line. Where RabbitMQ's PerfTest has a flag for a thing, this has the same. */
#pragma once
#include "broker/amqp/properties.h"
#include "broker/amqp/url.h"

enum { OPTIONS_MAX_SIZES = 64, MIN_BODY_BYTES = 16 };

/* Each is in the order of the words that its flag takes. */
enum exchange_kind { KIND_DIRECT, KIND_FANOUT, KIND_TOPIC, KIND_HEADERS, KIND_HASH, KIND_NONE };
enum churn_kind { CHURN_CONNECTIONS, CHURN_CHANNELS, CHURN_QUEUES, CHURN_NONE };

struct urls {
    struct url *items;
    size_t count;
};

struct sizes {
    uint64_t bytes[OPTIONS_MAX_SIZES], count, largest;
};

/* A number that is zero sets no limit, or turns its feature off. Texts point into argv, and are NULL if not given. */
struct options {
    struct urls uris, producer_uris, consumer_uris;
    const char *tls_ca, *tls_cert, *tls_key;
    bool tls_insecure, sasl_external;

    uint64_t producers, consumers, idle_connections, time_s, pmessages, cmessages, rate, in_flight;
    uint64_t churn;
    bool backlog, reply;

    struct sizes sizes;
    uint64_t confirm, ptxsize, headers, priorities;
    bool persistent, mandatory, numbered;
    struct properties properties; /* Its headers are in `own_headers`. */
    struct buf own_headers;

    uint64_t qos, global_qos, multi_ack_every, shuffle_acks, ctxsize, nack_percent, polling_interval_ms;
    bool autoack, nack, requeue, polling;
    struct buf consumer_args;

    const char *queue, *queue_pattern, *exchange, *routing_key;
    uint64_t queues, pattern_from, pattern_to, kind, bindings, dead_letter_ttl_ms, delay_ms, delay_spread_ms;
    bool quorum, predeclared, auto_delete;
    struct buf queue_args;

    uint64_t interval_s, timeout_s;
    bool no_check, json, quiet, help, version;

    bool check; /* Derived: every message that is sent should come back to this process. */
};

/* Reads the arguments after the program's name, fills in the defaults and refuses flags that contradict each other.
 * Call options_deinit either way. */
MUST_USE bool options_read(char **arguments, struct options *out, struct error *error);
void options_deinit(struct options *options);

void options_print_help(void);
/* Such as "topic". */
const char *options_kind_name(const struct options *options);
