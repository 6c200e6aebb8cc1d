/* A client's will, in a form that any node can publish on its behalf. */
#pragma once
#include "broker/mqtt/packet.h"
#include "broker/mqtt/retained.h"
#include "common/log_gate.h"

struct will_options {
    struct loop *loop;
    struct log_gate *log;
    struct sessions *sessions;
    struct retained *retained;
};

/* The topic must be valid. */
void will_encode(const struct mqtt_message *message, struct slice user, struct slice exchange, struct buf *out);
uint32_t will_delay_s(struct slice will);
/* Publishes it with the permissions that its user has now, and logs a refusal. Does nothing with an empty one. */
void will_publish(const struct will_options *options, struct slice vhost, struct slice client_id, struct slice will);
