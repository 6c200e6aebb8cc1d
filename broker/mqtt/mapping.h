/* MQTT's messages as the broker's, and back. docs/mqtt.md has the table.
 *
 * What AMQP's properties cannot hold exactly also travels in headers that start with "x-mqtt-", so that one MQTT client
 * gets what another sent. Any publisher can write such a header, so each is checked when it is read. */
#pragma once
#include "broker/mqtt/packet.h"
#include "broker/mqtt/topic.h"
#include "broker/session/channel.h"

/* What a result points into. Zero the buf, and deinit it afterwards. */
struct mapping_room {
    struct topic_room topic;
    struct buf properties;
};

/* The topic must be valid. `publisher` is empty, or the client id for `no local` subscriptions to look for. */
struct publication mapping_to_amqp(struct mapping_room *room, const struct mqtt_message *message, struct slice exchange,
                                   struct slice publisher, uint64_t wall_ms);

/* Sets all but `duplicate`. The result's properties are room->properties, and are empty before version 5. */
void mapping_to_mqtt(struct mapping_room *room, const struct message *message, uint8_t version, uint64_t wall_ms,
                     struct mqtt_message *out);

/* Empty if the message names none. */
struct slice mapping_publisher(const struct message *message);
/* When a message with these properties, in wire form, expires. UINT64_MAX if never. */
uint64_t mapping_deadline_ms(struct slice properties);
