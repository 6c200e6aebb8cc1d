/* A *trail* is a field of a table that lists the bridges that a message or a binding has crossed, the latest first.
 * Each *stop* on it is a table. */
#pragma once
#include "broker/amqp/table.h"

/* The stops of the trail of this name. There are none if it is missing, or no array. */
struct slice trail_of(struct slice table, struct slice name);
size_t trail_length(struct slice stops);
/* Whether one of the stops was in this virtual host of this cluster. */
bool trail_passes(struct slice stops, struct slice cluster_name, struct slice vhost);

/* Appends the table's other fields, and then the trail: `stop`, followed by the `earlier` stops. */
void trail_put(struct buf *out, struct slice table, struct slice name, struct slice stop, struct slice earlier);

/* A stop's field, or zero or nothing if it has none of that kind. */
struct slice stop_text(struct slice stop, struct slice name);
int64_t stop_integer(struct slice stop, struct slice name);
