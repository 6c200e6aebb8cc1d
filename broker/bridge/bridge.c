#include "broker/bridge/bridge.h"

#include "broker/admin/values.h"
#include "broker/bridge/terms.h"

#include <inttypes.h>
#include <time.h>
#include <xxhash.h>

enum {
    CARGO_BYTES = 8 << 20, /* Beyond this, the source is not read. */
    DEFAULT_PREFETCH = 1000,
    RETRY_MS = 500,
    PARTING_MS = 3000,
    LONGEST_WAIT_S = 30, /* Unless reconnect-delay is longer. A run of this length starts the doubling afresh. */
    MOST_DOUBLINGS = 5,
};

static void step(struct task *task);

/* In the next pass, or a bridge within this node could keep one pass going for ever. */
static void step_soon(struct bridge *bridge)
{
    if (!list_linked(&bridge->step.link))
        loop_yield(bridge->options->loop, &bridge->step, step);
}

static void enter(struct bridge *bridge, enum bridge_phase phase)
{
    bridge->phase = phase;
    bridge->changed_ms = loop_now_ms(bridge->options->loop);
    bridge->changed_wall_ms = loop_wall_ms(bridge->options->loop);
    step_soon(bridge);
}

static struct buf title_of(const struct bridge *bridge)
{
    const struct bridge_plan *plan = &bridge->plan;
    struct buf title = {0};
    if (plan->kind == &shovel_kind)
        buf_printf(&title, "shovel '%.*s'", SLICE_ARGS(plan->name));
    else
        buf_printf(&title, "federation link of %s '%.*s' to upstream '%.*s'", plan->kind->type, SLICE_ARGS(plan->name),
                   SLICE_ARGS(plan->upstream));
    buf_printf(&title, " in vhost '%.*s'", SLICE_ARGS(plan->vhost));
    return title;
}

static void report(const struct bridge *bridge, enum log_level level, const char *event, const char *detail)
{
    struct buf title = title_of(bridge);
    log_write(bridge->options->log, level, "%s %s%s", (const char *)title.data, event, detail);
    buf_deinit(&title);
}

/* Moving */

static void acknowledge(struct bridge *bridge)
{
    struct end *source = bridge->source;
    if (!bridge->acks || bridge->acked_tag == bridge->cargo.safe_tag || source->state != END_OPEN || source->awaiting)
        return;
    bridge->acked_tag = bridge->cargo.safe_tag;
    source->kind->ack(source, bridge->acked_tag);
}

static void pause_source(struct bridge *bridge, bool paused)
{
    if (bridge->paused == paused || bridge->source->state != END_OPEN)
        return;
    bridge->paused = paused;
    bridge->source->kind->pause(bridge->source, paused);
}

static void on_change(void *owner)
{
    acknowledge(owner);
    step_soon(owner);
}

/* NULL if the message is to go no further. Properties that cannot be read are for the destination to judge. */
static struct blob *shape(struct bridge *bridge, const struct channel_delivery *delivery)
{
    const struct message *given = &delivery->message;
    struct passage passage = {.message = {given->exchange, given->routing_key, given->properties, .body = given->body},
                              .redelivered = delivery->redelivered};
    bool readable = properties_decode(given->properties, &passage.properties);
    struct blob *message = NULL;
    struct buf wire = {0};
    if (bridge->plan.kind->shape(bridge, &passage)) {
        if (passage.changed && readable) {
            properties_encode(&passage.properties, &wire);
            passage.message.properties = buf_slice(&wire);
        }
        message = message_encode(NULL, &passage.message);
        if (!message)
            end_fail(bridge->source, "no memory for a message of %zu bytes", given->body.size);
    }
    buf_deinit(&wire);
    buf_deinit(&passage.headers);
    buf_deinit(&passage.stop);
    return message;
}

static void on_message(void *owner, const struct channel_delivery *delivery)
{
    struct bridge *bridge = owner;
    /* What is left alone is requeued, unless it came without an ack. */
    bool takes = bridge->phase == BRIDGE_MOVING || (bridge->phase == BRIDGE_EMPTYING && !bridge->acks);
    if (!takes || bridge->taken >= bridge->quota || bridge->source->state != END_OPEN)
        return;
    struct blob *message = shape(bridge, delivery);
    if (bridge->source->state != END_OPEN)
        return;
    bridge->taken += message != NULL;
    cargo_add(&bridge->cargo, delivery->tag, message);
    if (bridge->cargo.bytes > CARGO_BYTES)
        pause_source(bridge, true);
    step_soon(bridge);
}

static void on_confirm(void *owner, uint64_t number, bool multiple, bool accepted)
{
    struct bridge *bridge = owner;
    bridge->moved += cargo_confirm(&bridge->cargo, number, multiple, accepted);
    step_soon(bridge);
}

static void on_retry(struct timer *timer)
{
    struct bridge *bridge = CONTAINER_OF(timer, struct bridge, retry);
    cargo_retry(&bridge->cargo);
    step_soon(bridge);
}

static void move(struct bridge *bridge)
{
    struct cargo *cargo = &bridge->cargo;
    struct end *to = bridge->destination;
    while (cargo_has_next(cargo) && to->state == END_OPEN && to->kind->has_room(to)) {
        struct message message = cargo_next(cargo);
        to->kind->publish(to, &message, bridge->to_queue);
        if (!bridge->confirms && to->state == END_OPEN)
            on_confirm(bridge, cargo->past_confirms + cargo->sent, false, true);
    }
    if (cargo->refused && !cargo->awaited && !timer_pending(&bridge->retry))
        timer_start(bridge->options->loop, &bridge->retry, RETRY_MS, on_retry);
    acknowledge(bridge);
    if (cargo->bytes <= CARGO_BYTES / 2)
        pause_source(bridge, false);
}

uint16_t bridge_prefetch(const struct bridge *bridge)
{
    return (uint16_t)terms_number(bridge->plan.definition, bridge->plan.kind->prefetch_key, DEFAULT_PREFETCH);
}

static struct slice consumer_tag(const struct bridge *bridge)
{
    struct slice tag = terms_text(bridge->plan.definition, bridge->plan.kind->tag_key, SLICE(""));
    return tag.size ? tag : bridge->plan.kind == &shovel_kind ? SLICE("shovel") : SLICE("federation-link");
}

void bridge_cancel(struct bridge *bridge)
{
    end_ask(bridge->source, ASK_PLAIN, &(struct method){.id = BASIC_CANCEL, .consumer_tag = consumer_tag(bridge)});
}

void bridge_consume(struct bridge *bridge, struct slice queue, struct slice arguments)
{
    uint64_t prefetch = bridge_prefetch(bridge), left = bridge->quota - bridge->moved;
    if (left <= UINT16_MAX && (!prefetch || left < prefetch))
        prefetch = left;
    end_ask(bridge->source, ASK_PLAIN, &(struct method){.id = BASIC_QOS, .prefetch_count = (uint16_t)prefetch});
    end_ask(bridge->source, ASK_PLAIN,
            &(struct method){.id = BASIC_CONSUME,
                             .queue = queue,
                             .consumer_tag = consumer_tag(bridge),
                             .table = arguments,
                             .no_ack = !bridge->acks});
}

/* Life */

static void disconnect(struct bridge *bridge, enum bridge_phase phase)
{
    end_free(bridge->source);
    end_free(bridge->destination);
    bridge->source = bridge->destination = NULL;
    if (bridge->state)
        bridge->plan.kind->release(bridge);
    bridge->state = NULL;
    cargo_deinit(&bridge->cargo);
    bridge->paused = false;
    bridge->acked_tag = 0;
    bridge->taken = bridge->moved;
    timer_stop(&bridge->wait);
    timer_stop(&bridge->retry);
    enter(bridge, phase);
}

static void connect_ends(struct timer *timer)
{
    static const struct end_ops ops = {on_change, on_message, on_confirm};
    struct bridge *bridge = CONTAINER_OF(timer, struct bridge, wait);
    const struct bridge_plan *plan = &bridge->plan;
    struct buf title = title_of(bridge), home = {0};
    url_print_local(plan->vhost, &home);
    const char *key = plan->kind->destination_uri_key;
    struct slice from = terms_uri(plan->definition, plan->kind->source_uri_key, bridge->turns[0]);
    struct slice to = key ? terms_uri(plan->definition, key, bridge->turns[1]) : buf_slice(&home);
    bridge->source = end_open(bridge->options, from, (const char *)title.data, &ops, bridge);
    bridge->destination = end_open(bridge->options, to, (const char *)title.data, &ops, bridge);
    buf_deinit(&title);
    buf_deinit(&home);
    enter(bridge, BRIDGE_CONNECTING);
}

static void conclude(struct bridge *bridge)
{
    disconnect(bridge, BRIDGE_ENDED);
    report(bridge, LOG_LEVEL_INFO, bridge->fulfilled ? "has moved all that it was to move" : "has stopped here", "");
    loop_defer(bridge->options->loop, bridge->on_ended, bridge->on_ended->run);
}

static void fail(struct bridge *bridge, const struct end *failed)
{
    struct error cause;
    error_set(&cause, 0, "%s: %s", failed == bridge->source ? "source" : "destination", failed->failure.text);
    if (strcmp(cause.text, bridge->failure.text) != 0)
        report(bridge, LOG_LEVEL_WARNING, "failed at its ", cause.text);
    bridge->failure = cause;
    bridge->turns[failed != bridge->source]++;
    uint64_t lasted_ms = loop_now_ms(bridge->options->loop) - bridge->changed_ms;
    if (bridge->phase == BRIDGE_MOVING && lasted_ms > LONGEST_WAIT_S * UINT64_C(1000))
        bridge->failures = 0;
    disconnect(bridge, BRIDGE_RESTING);
    uint64_t first_s = terms_number(bridge->plan.definition, "reconnect-delay", 1);
    if (!first_s && bridge->plan.kind == &shovel_kind)
        return;
    uint64_t wait_s = max_u64(first_s, 1) << min_u64(bridge->failures++, MOST_DOUBLINGS);
    timer_start(bridge->options->loop, &bridge->wait, 1000 * max_u64(first_s, min_u64(wait_s, LONGEST_WAIT_S)),
                connect_ends);
}

static void on_parting_overdue(struct timer *timer)
{
    conclude(CONTAINER_OF(timer, struct bridge, wait));
}

void bridge_retire(struct bridge *bridge, bool clear_away)
{
    bridge->clears_away = clear_away || bridge->fulfilled;
    if (bridge->phase < BRIDGE_MOVING) {
        conclude(bridge);
    } else if (bridge->phase == BRIDGE_MOVING) {
        enter(bridge, BRIDGE_EMPTYING);
        if (!bridge->acks)
            bridge_cancel(bridge);
        timer_start(bridge->options->loop, &bridge->wait, PARTING_MS, on_parting_overdue);
    }
}

static void begin(struct bridge *bridge)
{
    enter(bridge, BRIDGE_MOVING);
    bridge->failure.text[0] = '\0';
    report(bridge, LOG_LEVEL_INFO, "is running from ", (const char *)bridge->source->uri.data);
    bridge->plan.kind->begin(bridge);
}

static void advance(struct bridge *bridge)
{
    struct end *from = bridge->source, *to = bridge->destination;
    bool idle = end_idle(from) && end_idle(to);
    if (bridge->phase == BRIDGE_CONNECTING && idle) {
        enter(bridge, BRIDGE_PREPARING);
        bridge->plan.kind->prepare(bridge);
        if (bridge->confirms)
            end_ask(to, ASK_PLAIN, &(struct method){.id = CONFIRM_SELECT});
    } else if (bridge->phase == BRIDGE_PREPARING && idle) {
        begin(bridge);
    } else if (bridge->phase == BRIDGE_MOVING && bridge->moved >= bridge->quota) {
        bridge->fulfilled = true;
        bridge_retire(bridge, true);
    } else if (bridge->phase == BRIDGE_EMPTYING && idle && !bridge->cargo.items.count) {
        enter(bridge, BRIDGE_PARTING);
        if (bridge->clears_away && bridge->plan.kind->clear_away)
            bridge->plan.kind->clear_away(bridge);
    } else if (bridge->phase == BRIDGE_PARTING && idle) {
        enter(bridge, BRIDGE_CLOSING);
        from->kind->close(from);
        to->kind->close(to);
    } else if (from->state == END_CLOSED && to->state == END_CLOSED) {
        conclude(bridge);
    }
}

static void step(struct task *task)
{
    struct bridge *bridge = CONTAINER_OF(task, struct bridge, step);
    if (!bridge->source)
        return;
    if (bridge->phase == BRIDGE_MOVING || bridge->phase == BRIDGE_EMPTYING)
        move(bridge);
    const struct end *failed = bridge->source->state == END_FAILED        ? bridge->source
                               : bridge->destination->state == END_FAILED ? bridge->destination
                                                                          : NULL;
    if (!failed)
        advance(bridge);
    else if (bridge->phase > BRIDGE_MOVING)
        conclude(bridge);
    else
        fail(bridge, failed);
}

void bridge_restart(struct bridge *bridge)
{
    if (bridge->phase > BRIDGE_MOVING || bridge->plan.defect)
        return;
    disconnect(bridge, BRIDGE_RESTING);
    bridge->failures = 0;
    timer_start(bridge->options->loop, &bridge->wait, 0, connect_ends);
}

struct bridge *bridge_new(const struct bridges_options *options, const struct bridge_plan *plan, struct task *on_ended)
{
    struct bridge *bridge = xmalloc(sizeof *bridge);
    *bridge = (struct bridge){.options = options, .plan = *plan, .on_ended = on_ended, .quota = UINT64_MAX};
    bridge->plan.vhost = slice_copy(plan->vhost);
    bridge->plan.name = slice_copy(plan->name);
    bridge->plan.upstream = slice_copy(plan->upstream);
    json_incref(plan->definition);
    bridge->acks = !terms_says(plan->definition, "ack-mode", "no-ack");
    bridge->confirms = bridge->acks && !terms_says(plan->definition, "ack-mode", "on-publish");
    enter(bridge, BRIDGE_RESTING);
    if (plan->defect) {
        error_set(&bridge->failure, 0, "%s", plan->defect);
        bridge->plan.defect = bridge->failure.text;
        report(bridge, LOG_LEVEL_ERROR, "cannot run: ", plan->defect);
    }
    bridge_restart(bridge);
    return bridge;
}

void bridge_free(struct bridge *bridge)
{
    disconnect(bridge, BRIDGE_ENDED);
    task_cancel(&bridge->step);
    slice_free(bridge->plan.vhost);
    slice_free(bridge->plan.name);
    slice_free(bridge->plan.upstream);
    json_decref(bridge->plan.definition);
    free(bridge);
}

json_t *bridge_row(const struct bridge *bridge)
{
    char timestamp[sizeof "2000-01-01 00:00:00"] = "";
    time_t changed = (time_t)(bridge->changed_wall_ms / 1000);
    struct tm fields;
    (void)strftime(timestamp, sizeof timestamp, "%F %T", gmtime_r(&changed, &fields));
    const struct member *self = cluster_member(bridge->options->cluster, cluster_self(bridge->options->cluster));
    json_t *row = json_pack("{ss so ss ss ss so so}", "id", bridge->plan.id, "vhost", text_to_json(bridge->plan.vhost),
                            "type", bridge->plan.kind->type, "node", self ? self->name : "", "timestamp", timestamp,
                            "forwarded", value_count(bridge->moved), "pending", value_count(bridge->cargo.items.count));
    bridge->plan.kind->describe(bridge, row);
    return row;
}

json_t *bridge_shown_uri(const struct bridge *bridge, bool destination)
{
    const struct bridge_plan *plan = &bridge->plan;
    const char *key = destination ? plan->kind->destination_uri_key : plan->kind->source_uri_key;
    struct url url;
    struct url_query query;
    struct error unused;
    if (plan->defect ||
        !end_parse_uri(terms_uri(plan->definition, key, bridge->turns[destination]), &url, &query, &unused))
        return NULL;
    struct buf text = {0};
    url_print(&url, &text);
    json_t *shown = text_to_json(buf_slice(&text));
    buf_deinit(&text);
    return shown;
}

void bridge_fit_name(struct buf *name, size_t spare)
{
    enum { DIGEST_BYTES = 17, CONTINUATION_MASK = 0xC0, CONTINUATION = 0x80 };
    if (name->size + spare <= UINT8_MAX)
        return;
    uint64_t digest = XXH3_64bits(name->data, name->size);
    name->size = UINT8_MAX - spare - DIGEST_BYTES;
    while ((name->data[name->size] & CONTINUATION_MASK) == CONTINUATION)
        name->size--;
    buf_printf(name, " %016" PRIx64, digest);
}
