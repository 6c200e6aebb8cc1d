/* delay_s u32 | user longstr | exchange shortstr | qos u8 | retain u8 | topic shortstr | properties longstr | payload
 */
#include "broker/mqtt/will.h"

#include "broker/mqtt/mapping.h"

void will_encode(const struct mqtt_message *message, struct slice user, struct slice exchange, struct buf *out)
{
    buf_u32(out, mqtt_property_number(message->properties, MQTT_WILL_DELAY, 0));
    buf_longstr(out, user);
    buf_shortstr(out, exchange);
    buf_u8(out, message->qos);
    buf_u8(out, message->retain);
    buf_shortstr(out, message->topic);
    buf_longstr(out, message->properties);
    buf_put(out, message->payload);
}

uint32_t will_delay_s(struct slice will)
{
    struct cursor c = cursor_over(will);
    return cursor_u32(&c);
}

static void on_open(void *owner, const struct error *error)
{
    *(struct error *)owner = error ? *error : (struct error){0};
}

/* A hidden session opens at once. Its publish goes on after it is closed. */
static bool publish_as(const struct will_options *options, struct slice user, struct slice vhost,
                       struct slice client_id, const struct publication *publication, struct error *error)
{
    static const struct session_ops session_ops = {.on_open = on_open};
    static const struct channel_ops channel_ops = {0};
    struct session *session = session_new(options->sessions, &(struct session_options){.name = SLICE("MQTT will"),
                                                                                       .user = user,
                                                                                       .client_id = client_id,
                                                                                       .hidden = true,
                                                                                       .ops = &session_ops,
                                                                                       .owner = error});
    session_open(session, vhost);
    struct channel *channel = error->code ? NULL : channel_new(session, 1, &channel_ops, NULL);
    struct blob *message = channel ? channel_compose(channel, publication, error) : NULL;
    bool published = message && channel_publish(channel, message, false, false, error);
    session_close(session);
    return published;
}

void will_publish(const struct will_options *options, struct slice vhost, struct slice client_id, struct slice will)
{
    struct cursor c = cursor_over(will);
    struct mqtt_message message = {0};
    cursor_u32(&c);
    struct slice user = cursor_longstr(&c);
    struct slice exchange = cursor_shortstr(&c);
    message.qos = cursor_u8(&c);
    message.retain = cursor_u8(&c);
    message.topic = cursor_shortstr(&c);
    message.properties = cursor_longstr(&c);
    message.payload = cursor_rest(&c);
    if (!cursor_ok(&c))
        return;
    struct mapping_room room = {0};
    struct error error;
    struct publication publication = mapping_to_amqp(&room, &message, exchange, SLICE(""), loop_wall_ms(options->loop));
    if (!publish_as(options, user, vhost, client_id, &publication, &error)) {
        log_gated(options->log, LOG_LEVEL_WARNING, "an MQTT will on topic '%.*s' was not published: %s",
                  SLICE_ARGS(message.topic), error.text);
    } else if (message.retain) {
        /* Without room, the topic's older message must still go. */
        if (!retained_has_room(options->retained, vhost, &publication))
            publication.body.size = 0;
        retained_put(options->retained, vhost, &publication, NULL, 0);
    }
    buf_deinit(&room.properties);
}
