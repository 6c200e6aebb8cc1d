#include "broker/node/front_ends.h"

#include "broker/mqtt/server.h"
#include "broker/node/node.h"
#include "broker/node/version.h"
#include "broker/stomp/server.h"

static void *open_amqp(struct node *node)
{
    struct amqp_options options = node->front.amqp;
    options.loop = node->loop;
    options.logs = &node->client_logs;
    options.sessions = node->broker->sessions;
    options.logins = node->broker->logins;
    options.cluster_name = node->broker->cluster_name;
    return amqp_server_new(&options);
}

static struct caller_options caller_options(struct node *node)
{
    return (struct caller_options){.loop = node->loop,
                                   .logs = &node->client_logs,
                                   .sessions = node->broker->sessions,
                                   .logins = node->broker->logins,
                                   .tls = &node->front.amqp.tls,
                                   .handshake_timeout_ms = node->front.amqp.handshake_timeout_ms,
                                   .max_message_bytes = node->front.amqp.max_message_bytes};
}

static void *open_mqtt(struct node *node)
{
    const struct settings *settings = node->settings;
    return mqtt_server_new(&(struct mqtt_options){
        .client = caller_options(node),
        .cluster = node->cluster,
        .vhost = settings_text(settings, "mqtt.vhost"),
        .exchange = settings_text(settings, "mqtt.exchange"),
        .queue_type = settings_text(settings, "mqtt.durable_queue_type"),
        .colons_in_user = settings_is(settings, "mqtt.ignore_colons_in_username", "true"),
        .certificate_login = settings_is(settings, "mqtt.ssl_cert_login", "true"),
        .prefetch = (uint16_t)settings_number(settings, "mqtt.prefetch"),
        .max_topic_alias = (uint16_t)settings_number(settings, "mqtt.topic_alias_maximum"),
        .max_connect_bytes = (uint32_t)settings_number(settings, "mqtt.max_packet_size_unauthenticated"),
        .max_packet_bytes = (uint32_t)settings_number(settings, "mqtt.max_packet_size_authenticated"),
        .max_session_expiry_s = (uint32_t)settings_number(settings, "mqtt.max_session_expiry_interval_seconds"),
        .max_retained_bytes = settings_number(settings, "mqtt.max_retained_size"),
    });
}

static void *open_stomp(struct node *node)
{
    const struct settings *settings = node->settings;
    return stomp_server_new(&(struct stomp_options){
        .client = caller_options(node),
        .version = WARREN_VERSION,
        .vhost = settings_text(settings, "stomp.default_vhost"),
        .topic_exchange = settings_text(settings, "stomp.default_topic_exchange"),
        .certificate_login = settings_is(settings, "stomp.ssl_cert_login", "true"),
        .nack_requeues = settings_is(settings, "stomp.default_nack_requeue", "true"),
        .hide_server = settings_is(settings, "stomp.hide_server_info", "true"),
        .max_body_bytes =
            (uint32_t)min_u64(settings_number(settings, "stomp.max_frame_size"), node->front.amqp.max_message_bytes),
    });
}

const struct front_end front_ends[FRONT_ENDS] = {
    {"AMQP", "amqp", "listeners", "web_amqp", "web_amqp.ssl", .subprotocols = {"amqp"}, open_amqp, amqp_server_accept,
     amqp_server_stop, amqp_server_free},
    {"MQTT", "mqtt", "mqtt.listeners", "web_mqtt", "web_mqtt.ssl", .subprotocols = {"mqtt", "mqttv3.1"}, open_mqtt,
     mqtt_server_accept, mqtt_server_stop, mqtt_server_free},
    {"STOMP", "stomp", "stomp.listeners", "web_stomp", "web_stomp.ssl",
     .subprotocols = {"v12.stomp", "v11.stomp", "v10.stomp"}, open_stomp, stomp_server_accept, stomp_server_stop,
     stomp_server_free},
};
