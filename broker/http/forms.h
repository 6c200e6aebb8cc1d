/* The rows of admin operations, as RabbitMQ's HTTP API shows them. */
#pragma once
#include "broker/http/routes.h"

extern const struct row_form plain_form, queue_form, exchange_form, binding_form, connection_form, channel_form,
    consumer_form, vhost_form, user_form, limits_form;

/* A binding's `properties_key`: its routing key, quoted as in a form, then "~" and its digest if it has one.
 * With neither, it is "~". Returns a new string. */
json_t *form_properties_key(struct slice routing_key, struct slice digest);
/* Appends text as one part of a path. */
void form_quote(struct slice text, struct buf *out);
