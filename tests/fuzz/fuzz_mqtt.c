/* A client's packets, after one octet that picks the version. Each message is mapped to AMQP and back. */
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/mqtt/mapping.h"

enum { WALL_MS = 1000000, MAX_PACKET_BYTES = 1 << 20 };

static void check_delivery(const struct message *message, uint8_t version, const struct mqtt_message *sent)
{
    struct mapping_room room = {0};
    struct mqtt_message out = {0};
    struct mqtt_packet packet;
    struct buf wire = {0};
    struct error error;
    size_t size;
    mapping_to_mqtt(&room, message, version, WALL_MS, &out);
    bool valid = mqtt_put_publish(&wire, version, &out, 1, UINT32_MAX) &&
                 mqtt_decode(buf_slice(&wire), version, UINT32_MAX, &packet, &size, &error);
    ASSERT(valid && size == wire.size && topic_name_valid(packet.message.topic));
    ASSERT(slice_equal(packet.message.payload, message->body));
    ASSERT(!sent || (slice_equal(packet.message.topic, sent->topic) && packet.message.retain == sent->retain));
    buf_deinit(&wire);
    buf_deinit(&room.properties);
}

static void check_message(const struct mqtt_message *sent, uint8_t version)
{
    struct mapping_room room = {0};
    struct properties properties;
    struct publication amqp = mapping_to_amqp(&room, sent, SLICE("x"), SLICE(""), WALL_MS);
    ASSERT(properties_decode(amqp.properties, &properties) && table_valid(properties.headers));
    struct message message = {.routing_key = amqp.routing_key, .properties = amqp.properties, .body = amqp.body};
    check_delivery(&message, version, sent);
    /* Whatever properties another protocol's publisher chose, the packet is valid. */
    message.properties = sent->payload;
    check_delivery(&message, MQTT_5, NULL);
    buf_deinit(&room.properties);
}

static void check_filters(const struct mqtt_packet *packet, uint8_t version)
{
    struct cursor c = cursor_over(packet->filters);
    struct topic_room room;
    for (struct mqtt_filter filter; mqtt_filter_next(&c, packet->type, version, &filter);) {
        if (!topic_filter_valid(filter.topic))
            continue;
        struct slice key = topic_to_key(&room, filter.topic);
        ASSERT(topic_matches(key, key));
    }
    ASSERT(cursor_done(&c));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor c = cursor_over(slice_of(data, size));
    uint8_t version = (const uint8_t[]){0, MQTT_3_1, MQTT_3_1_1, MQTT_5}[cursor_u8(&c) % 4];
    struct mqtt_packet packet;
    struct error error;
    for (size_t used;
         mqtt_decode(slice_of(c.at, cursor_left(&c)), version, MAX_PACKET_BYTES, &packet, &used, &error) && used;) {
        ASSERT(used <= cursor_left(&c));
        cursor_skip(&c, used);
        version = version ? version : packet.connect.version;
        if (topic_name_valid(packet.message.topic))
            check_message(&packet.message, version);
        check_filters(&packet, version);
    }
    return 0;
}
