/* Operations that publish and get messages, as a client would. */
#include "broker/admin/errand.h"
#include "broker/admin/message_json.h"
#include "broker/admin/values.h"

enum { MAX_GETS = 50000, MAX_GET_BYTES = 64 << 20, GETS_PER_PASS = 64 };

#define ALIVENESS_QUEUE "aliveness-test"

static void on_return(void *owner, UNUSED int code, UNUSED const struct message *message)
{
    json_object_set_new(((struct errand *)owner)->request->result, "routed", json_false());
}

static void on_confirm(void *owner, UNUSED uint64_t number, UNUSED bool multiple, bool accepted)
{
    struct request *request = ((struct errand *)owner)->request;
    if (accepted)
        request->next(request);
    else
        request_refuse(request, FAULT_REFUSED, "Unable to publish message. Check queue limits.");
}

static bool alarm_on(const struct request *request, struct error *error)
{
    const struct cluster *cluster = request->node->cluster;
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        const struct member *member = cluster_member_at(cluster, i);
        for (enum alarm_resource resource = 0; resource < ALARM_RESOURCES; resource++) {
            if (alarms_on(request->broker->alarms, member->id, resource))
                return !error_set(error, FAULT_UNAVAILABLE, "publishers are blocked: %s has a %s alarm", member->name,
                                  alarm_name(resource));
        }
    }
    return false;
}

/* Goes on with `next` once the message is confirmed. Failure is left to the caller. */
static bool publish_then(struct request *request, const struct publication *publication, operation_step *next,
                         struct error *error)
{
    struct errand *errand = request->state;
    if (alarm_on(request, error))
        return false;
    errand->held_back = !session_may_publish(errand->session);
    if (errand->held_back)
        return true;
    request->next = next;
    request->result = json_pack("{sb}", "routed", true);
    struct blob *message =
        channel_select_confirms(errand->channel, error) ? channel_compose(errand->channel, publication, error) : NULL;
    return message && channel_publish(errand->channel, message, true, false, error);
}

static void send_message(struct request *request)
{
    struct buf properties = {0}, body = {0};
    struct error error;
    uint32_t limit = request->node->front.amqp.max_message_bytes;
    bool sent =
        message_from_json(request->order.arguments, &properties, &body, &error) &&
        (body.size <= limit || error_set(&error, FAULT_REFUSED,
                                         "message size %zu is larger than configured max size %u", body.size, limit)) &&
        publish_then(request,
                     &(struct publication){request_text(request, "exchange"), request_text(request, "routing_key"),
                                           buf_slice(&properties), buf_slice(&body)},
                     request_done, &error);
    buf_deinit(&properties);
    buf_deinit(&body);
    /* RabbitMQ counts a lack of permission here as a bad request. */
    if (!sent)
        request_fail(request, &error);
}

static void publish_message(struct request *request)
{
    static const struct channel_ops ops = {.on_return = on_return, .on_confirm = on_confirm};
    errand_start(request, &ops, send_message);
}

static bool settlement_of(const struct request *request, enum settlement *out)
{
    static const struct {
        const char *name;
        enum settlement settlement;
    } modes[] = {{"ack_requeue_true", SETTLE_REQUEUE},
                 {"ack_requeue_false", SETTLE_ACK},
                 {"reject_requeue_true", SETTLE_REQUEUE},
                 {"reject_requeue_false", SETTLE_REJECT}};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        *out = modes[i].settlement;
        if (strcmp(modes[i].name, request_string(request, "ackmode")) == 0)
            return true;
    }
    return false;
}

/* Nothing is settled before the end, so a failure puts every message back, and none is got twice. */
static void settle_all(struct request *request)
{
    struct errand *errand = request->state;
    enum settlement settlement;
    struct error error;
    settlement_of(request, &settlement);
    if (!json_array_size(request->result) || channel_settle(errand->channel, 0, true, settlement, &error))
        request_done(request);
    else
        errand_fail(errand, &error);
}

static void get_next(struct request *request)
{
    struct errand *errand = request->state;
    uint64_t wanted = (uint64_t)json_integer_value(request_argument(request, "count"));
    if (json_array_size(request->result) < min_u64(wanted, MAX_GETS) && errand->bytes < MAX_GET_BYTES)
        channel_get(errand->channel, request_text(request, "queue"), false);
    else
        settle_all(request);
}

static void on_got(void *owner, const struct channel_reply *reply)
{
    struct errand *errand = owner;
    struct request *request = errand->request;
    if (reply->error) {
        errand_fail(errand, reply->error);
        return;
    }
    if (!reply->delivery) {
        settle_all(request);
        return;
    }
    const struct message *message = &reply->delivery->message;
    const json_t *truncate = request_argument(request, "truncate");
    json_t *row = message_to_json(message, reply->delivery->redelivered,
                                  truncate ? (size_t)json_integer_value(truncate) : SIZE_MAX,
                                  strcmp(request_string(request, "encoding"), "base64") == 0);
    json_object_set_new(row, "message_count", value_count(reply->messages));
    json_array_append_new(request->result, row);
    errand->bytes += message->properties.size + json_string_length(json_object_get(row, "payload"));
    if (json_array_size(request->result) % GETS_PER_PASS)
        get_next(request);
    else
        request_yield(request, get_next);
}

static void on_failure(void *owner, const struct error *error)
{
    errand_fail(owner, error);
}

static void get_messages(struct request *request)
{
    static const struct channel_ops ops = {.on_reply = on_got, .on_failure = on_failure};
    const char *encoding = request_string(request, "encoding");
    enum settlement settlement;
    request->result = json_array();
    if (!settlement_of(request, &settlement))
        request_refuse(request, FAULT_USAGE,
                       "<ackmode> must be ack_requeue_true, ack_requeue_false, reject_requeue_true or "
                       "reject_requeue_false");
    else if (strcmp(encoding, "auto") != 0 && strcmp(encoding, "base64") != 0)
        request_refuse(request, FAULT_USAGE, "Unsupported encoding. Please use auto or base64.");
    else if (json_integer_value(request_argument(request, "count")) < 0 ||
             json_integer_value(request_argument(request, "truncate")) < 0)
        request_refuse(request, FAULT_USAGE, "<count> and <truncate> must not be negative");
    else
        errand_start(request, &ops, get_next);
}

static void fetch_probe(struct request *request)
{
    channel_get(((struct errand *)request->state)->channel, SLICE(ALIVENESS_QUEUE), true);
}

static void send_probe(struct request *request)
{
    static const uint8_t no_properties[2];
    struct error error;
    if (!publish_then(request,
                      &(struct publication){SLICE(""), SLICE(ALIVENESS_QUEUE),
                                            slice_of(no_properties, sizeof no_properties), SLICE("test_message")},
                      fetch_probe, &error))
        errand_fail(request->state, &error);
}

/* The reply to the declaration, and then to the get. */
static void on_probe_reply(void *owner, const struct channel_reply *reply)
{
    struct errand *errand = owner;
    errand->next = send_probe;
    if (reply->error)
        errand_fail(errand, reply->error);
    else if (!errand->request->result)
        send_probe(errand->request);
    else if (reply->delivery)
        request_answer(errand->request, json_pack("{ss}", "status", "ok"));
    else
        request_refuse(errand->request, FAULT_UNAVAILABLE, "the test message did not come back");
}

static void declare_probe_queue(struct request *request)
{
    channel_declare_queue(((struct errand *)request->state)->channel,
                          &(struct queue_declaration){.name = SLICE(ALIVENESS_QUEUE)});
}

static void aliveness_test(struct request *request)
{
    static const struct channel_ops ops = {
        .on_reply = on_probe_reply, .on_return = on_return, .on_confirm = on_confirm};
    errand_start(request, &ops, declare_probe_queue);
}

const struct operation traffic_operations[] = {
    {"publish_message",
     NULL,
     {IN_VHOST, AS_USER, REQUIRED("exchange", KEY), REQUIRED("routing_key", KEY), REQUIRED("properties", OBJECT),
      REQUIRED("payload", BYTES), REQUIRED("payload_encoding", NAME)},
     .run = publish_message},
    {"get_messages",
     NULL,
     {IN_VHOST, AS_USER, REQUIRED("queue", NAME), REQUIRED("ackmode", NAME), REQUIRED("count", INTEGER),
      REQUIRED("encoding", NAME), OPTION("truncate", INTEGER)},
     .run = get_messages},
    {"aliveness_test", NULL, {IN_VHOST, AS_USER}, .run = aliveness_test},
    {0},
};
