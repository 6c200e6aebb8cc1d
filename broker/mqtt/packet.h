/* MQTT 3.1, 3.1.1 and 5 on the wire: reading what clients send, and the parts of what a server sends.
 * Errors carry a reason code of version 5. */
#pragma once
#include "common/buf.h"
#include "common/cursor.h"
#include "common/error.h"

enum mqtt_version { MQTT_3_1 = 3, MQTT_3_1_1 = 4, MQTT_5 = 5 };

enum mqtt_type {
    MQTT_WILL, /* No packet. It stands for the will in the rules about properties. */
    MQTT_CONNECT,
    MQTT_CONNACK,
    MQTT_PUBLISH,
    MQTT_PUBACK,
    MQTT_PUBREC,
    MQTT_PUBREL,
    MQTT_PUBCOMP,
    MQTT_SUBSCRIBE,
    MQTT_SUBACK,
    MQTT_UNSUBSCRIBE,
    MQTT_UNSUBACK,
    MQTT_PINGREQ,
    MQTT_PINGRESP,
    MQTT_DISCONNECT,
};

enum mqtt_reason {
    MQTT_SUCCESS = 0,
    MQTT_NO_SUBSCRIBERS = 0x10,
    MQTT_NO_SUBSCRIPTION = 0x11,
    MQTT_UNSPECIFIED = 0x80,
    MQTT_MALFORMED = 0x81,
    MQTT_PROTOCOL_ERROR = 0x82,
    MQTT_IMPLEMENTATION_ERROR = 0x83,
    MQTT_BAD_VERSION = 0x84,
    MQTT_BAD_CLIENT_ID = 0x85,
    MQTT_BAD_LOGIN = 0x86,
    MQTT_NOT_AUTHORIZED = 0x87,
    MQTT_UNAVAILABLE = 0x88,
    MQTT_SHUTTING_DOWN = 0x8B,
    MQTT_BAD_AUTHENTICATION_METHOD = 0x8C,
    MQTT_KEEP_ALIVE_TIMEOUT = 0x8D,
    MQTT_TAKEN_OVER = 0x8E,
    MQTT_BAD_FILTER = 0x8F,
    MQTT_BAD_TOPIC = 0x90,
    MQTT_BAD_ALIAS = 0x94,
    MQTT_TOO_LARGE = 0x95,
    MQTT_QUOTA_EXCEEDED = 0x97,
    MQTT_ADMINISTRATIVE_ACTION = 0x98,
    MQTT_QOS_UNSUPPORTED = 0x9B,
    MQTT_SHARING_UNSUPPORTED = 0x9E,
};

enum mqtt_property_id {
    MQTT_PAYLOAD_FORMAT = 0x01,
    MQTT_MESSAGE_EXPIRY = 0x02,
    MQTT_CONTENT_TYPE = 0x03,
    MQTT_RESPONSE_TOPIC = 0x08,
    MQTT_CORRELATION_DATA = 0x09,
    MQTT_SUBSCRIPTION_ID = 0x0B,
    MQTT_SESSION_EXPIRY = 0x11,
    MQTT_ASSIGNED_CLIENT_ID = 0x12,
    MQTT_AUTHENTICATION_METHOD = 0x15,
    MQTT_AUTHENTICATION_DATA = 0x16,
    MQTT_REQUEST_PROBLEM_INFORMATION = 0x17,
    MQTT_WILL_DELAY = 0x18,
    MQTT_REQUEST_RESPONSE_INFORMATION = 0x19,
    MQTT_SERVER_REFERENCE = 0x1C,
    MQTT_REASON_STRING = 0x1F,
    MQTT_RECEIVE_MAXIMUM = 0x21,
    MQTT_TOPIC_ALIAS_MAXIMUM = 0x22,
    MQTT_TOPIC_ALIAS = 0x23,
    MQTT_MAXIMUM_QOS = 0x24,
    MQTT_USER_PROPERTY = 0x26,
    MQTT_MAXIMUM_PACKET_SIZE = 0x27,
    MQTT_SHARING_AVAILABLE = 0x2A,
};

enum { MQTT_MAX_LENGTH = (1 << 28) - 1 };

struct mqtt_property {
    uint8_t id;
    uint32_t number;
    struct slice name, bytes; /* Only a user property has a name. */
};

/* Properties travel as the slice of their bytes, without the length before it. */
MUST_USE bool mqtt_properties_valid(struct slice properties, enum mqtt_type type);
/* False at the end, or with the cursor failed. */
bool mqtt_property_next(struct cursor *c, struct mqtt_property *out);
bool mqtt_property_find(struct slice properties, enum mqtt_property_id id, struct mqtt_property *out);
uint32_t mqtt_property_number(struct slice properties, enum mqtt_property_id id, uint32_t fallback);
void mqtt_property_put(struct buf *out, struct mqtt_property property);

/* True for what may be sent as a string: UTF-8 without NUL, of at most 65,535 bytes. */
bool mqtt_text_valid(struct slice text);

struct mqtt_message {
    struct slice topic, properties, payload;
    uint8_t qos;
    bool retain, duplicate;
};

/* It points into the input. What a type does not have is zero. */
struct mqtt_packet {
    enum mqtt_type type;
    uint16_t id;
    uint8_t reason;
    struct slice properties;
    struct slice filters;        /* For mqtt_filter_next. */
    struct mqtt_message message; /* Of a PUBLISH, or the will of a CONNECT. */
    struct {
        uint8_t version;
        bool clean, has_will;
        uint16_t keep_alive_s;
        struct slice client_id, user, password;
    } connect;
};

/* Reads the first packet. `version` is zero before CONNECT, and then no other packet is taken.
 * *size is zero if it is incomplete. After a failure, out->connect.version is set if the client named one. */
MUST_USE bool mqtt_decode(struct slice input, uint8_t version, uint32_t max_bytes, struct mqtt_packet *out,
                          size_t *size, struct error *error);

enum mqtt_retain_handling { MQTT_RETAINED_ALWAYS, MQTT_RETAINED_IF_NEW, MQTT_RETAINED_NEVER };

struct mqtt_filter {
    struct slice topic;
    uint8_t qos;
    bool no_local, retain_as_published;
    enum mqtt_retain_handling retain_handling;
};

/* Reads one filter of a SUBSCRIBE or UNSUBSCRIBE. False at the end, or with the cursor failed. */
bool mqtt_filter_next(struct cursor *c, enum mqtt_type type, uint8_t version, struct mqtt_filter *out);

/* Appends a packet of a type that has no flags. */
void mqtt_put_packet(struct buf *out, enum mqtt_type type, struct slice body);
/* Appends them with their length, or nothing before version 5. */
void mqtt_put_properties(struct buf *out, uint8_t version, struct slice properties);
/* False, with nothing appended, if the packet would be larger than `max_bytes` or than the protocol allows. */
MUST_USE bool mqtt_put_publish(struct buf *out, uint8_t version, const struct mqtt_message *message, uint16_t id,
                               uint32_t max_bytes);
