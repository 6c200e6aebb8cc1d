/* What the links of federated exchanges and federated queues share. They use RabbitMQ's names and headers, so either
 * broker can be upstream of the other. */
#pragma once
#include "broker/bridge/bridge.h"
#include "broker/bridge/trail.h"

#define RECEIVED_FROM SLICE("x-received-from")

/* The name of the exchange or queue upstream. */
struct slice federation_source(const struct bridge_plan *plan);

/* Starts the passage's stop, and takes away a user id that is not to be trusted. */
void federation_receive(const struct bridge *bridge, struct passage *passage);

void federation_describe(const struct bridge *bridge, json_t *row);
