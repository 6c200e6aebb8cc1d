/* Operations that declare and delete exchanges, queues and bindings, with the checks that a client would meet. */
#include "broker/admin/errand.h"
#include "broker/admin/rows.h"

static void on_reply(void *owner, const struct channel_reply *reply)
{
    struct errand *errand = owner;
    if (reply->error)
        errand_fail(errand, reply->error);
    else
        request_done(errand->request);
}

static const struct channel_ops ops = {.on_reply = on_reply};

static void send_exchange(struct request *request)
{
    struct errand *errand = request->state;
    channel_declare_exchange(errand->channel,
                             &(struct exchange_declaration){.name = request_text(request, "exchange"),
                                                            .type = request_argument(request, "type")
                                                                        ? request_text(request, "type")
                                                                        : SLICE("direct"),
                                                            .arguments = buf_slice(&errand->arguments),
                                                            .durable = request_flag(request, "durable"),
                                                            .auto_delete = request_flag(request, "auto_delete"),
                                                            .internal = request_flag(request, "internal")});
}

static void declare_exchange(struct request *request)
{
    errand_start(request, &ops, send_exchange);
}

static void send_deletion(struct request *request)
{
    struct errand *errand = request->state;
    channel_delete_exchange(errand->channel, request_text(request, "exchange"), request_flag(request, "if-unused"));
}

static void delete_exchange(struct request *request)
{
    errand_start(request, &ops, send_deletion);
}

static void send_queue(struct request *request)
{
    struct errand *errand = request->state;
    channel_declare_queue(errand->channel,
                          &(struct queue_declaration){.name = request_text(request, "queue"),
                                                      .arguments = buf_slice(&errand->arguments),
                                                      .durable = request_flag(request, "durable"),
                                                      .auto_delete = request_flag(request, "auto_delete")});
}

/* The link to the other node may have closed before it answered. */
static void confirm_queue(struct request *request)
{
    if (queues_find(request->broker->queues, request_text(request, "vhost"), request_text(request, "queue")))
        request_done(request);
    else
        request_refuse(request, FAULT_UNAVAILABLE, "%s did not answer", request_string(request, "node"));
}

/* A queue's first master is the node that declares it. */
static void declare_queue(struct request *request)
{
    const struct cluster *cluster = request->node->cluster;
    const struct member *home =
        request_argument(request, "node") ? cluster_find(cluster, request_string(request, "node")) : NULL;
    if (home && home->id != cluster_self(cluster))
        request_forward(request, home->id, "declare_queue", json_incref(request->order.arguments), confirm_queue);
    else
        errand_start(request, &ops, send_queue);
}

static struct binding_spec named_binding(const struct request *request)
{
    const struct errand *errand = request->state;
    return (struct binding_spec){.vhost = request_text(request, "vhost"),
                                 .source = request_text(request, "source"),
                                 .destination = request_text(request, "destination"),
                                 .key = request_text(request, "routing_key"),
                                 .arguments = buf_slice(&errand->arguments),
                                 .to_exchange = strcmp(request_string(request, "destination_type"), "exchange") == 0};
}

static struct binding_request request_for(const struct binding_spec *spec)
{
    return (struct binding_request){spec->source, spec->destination, spec->key, spec->arguments, spec->to_exchange};
}

static void send_binding(struct request *request)
{
    struct errand *errand = request->state;
    struct binding_spec spec = named_binding(request);
    struct binding_request binding = request_for(&spec);
    /* One that exists may list its arguments in another order. */
    const struct binding_spec *existing = binding_find(request->broker->router, &spec);
    request->result = json_pack("{so}", "digest", row_of_digest(existing ? existing : &spec));
    channel_bind(errand->channel, &binding);
}

static void add_binding(struct request *request)
{
    errand_start(request, &ops, send_binding);
}

static bool same_binding(const struct request *request, const struct binding_spec *a, const struct binding_spec *b)
{
    if (!slice_equal(a->destination, b->destination) || !slice_equal(a->source, b->source) ||
        !slice_equal(a->key, b->key) || !slice_equal(a->vhost, b->vhost) || a->to_exchange != b->to_exchange)
        return false;
    json_t *digest = row_of_digest(a);
    bool same = strcmp(json_string_value(digest), request_string(request, "digest")) == 0;
    json_decref(digest);
    return same;
}

/* JSON cannot carry every type of argument, so a binding is named by their digest. */
static void send_unbinding(struct request *request)
{
    struct errand *errand = request->state;
    struct binding_spec named = named_binding(request);
    const struct binding_spec *found = binding_find(request->broker->router, &named);
    for (size_t position = 0; request_text(request, "digest").size;) {
        found = binding_next(request->broker->router, &position);
        if (!found || same_binding(request, found, &named))
            break;
    }
    if (!found && named.source.size) {
        request_refuse(request, FAULT_NOT_FOUND, "there is no such binding");
        return;
    }
    struct binding_request binding = request_for(found ? found : &named);
    channel_unbind(errand->channel, &binding);
}

static void delete_binding(struct request *request)
{
    errand_start(request, &ops, send_unbinding);
}

#define LIFETIME OPTION("durable", FLAG), OPTION("auto_delete", FLAG), OPTION("arguments", OBJECT)
#define ENDS                                                                                   \
    REQUIRED("source", KEY), REQUIRED("destination_type", NAME), REQUIRED("destination", KEY), \
        OPTION("routing_key", KEY)

const struct operation declare_operations[] = {
    {"declare_exchange",
     NULL,
     {IN_VHOST, AS_USER, REQUIRED("exchange", KEY), OPTION("type", NAME), OPTION("internal", FLAG), LIFETIME},
     .run = declare_exchange},
    {"delete_exchange",
     NULL,
     {IN_VHOST, AS_USER, REQUIRED("exchange", KEY), OPTION("if-unused", FLAG)},
     .run = delete_exchange},
    {"declare_queue",
     NULL,
     {IN_VHOST, AS_USER, REQUIRED("queue", NAME), OPTION("node", MEMBER), LIFETIME},
     .run = declare_queue},
    {"add_binding", NULL, {IN_VHOST, AS_USER, ENDS, OPTION("arguments", OBJECT)}, .run = add_binding},
    {"delete_binding", NULL, {IN_VHOST, AS_USER, ENDS, OPTION("digest", TEXT)}, .run = delete_binding},
    {0},
};
