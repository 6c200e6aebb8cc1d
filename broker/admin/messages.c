/* Operations that show a queue's messages. They run on the master's node, and are sent there. */
#include "broker/admin/copies.h"
#include "broker/admin/message_json.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/node/spelling.h"
#include "broker/queue/browse.h"

#include <inttypes.h>

enum {
    DEFAULT_COUNT = 20,
    MAX_COUNT = 1000,
    DEFAULT_TRUNCATE_BYTES = 4096,
    PAGE_BYTES = 1 << 20, /* A page ends once it shows this much. No body is shown beyond it. */
    MASTER_PATIENCE_MS = 5000,
    INDEX_PATIENCE_MS = 1000,
};

struct listing {
    uint64_t from, count, truncate_bytes;
    struct lookup_term term; /* Its kind is zero when browsing. */
    uint64_t began_ms;
    struct browser *browser;
    uint64_t shown_bytes;
};

static void close_browser(struct listing *listing)
{
    if (listing->browser)
        browser_free(listing->browser);
    listing->browser = NULL;
}

static void release(void *listing)
{
    close_browser(listing);
    free(listing);
}

static void begin(struct request *request);

static void add_message(struct request *request, const struct sighting *seen)
{
    struct listing *listing = request->state;
    const struct message *message = &seen->message;
    json_t *row =
        json_pack("{ss ss sb}", "position", value_id(seen->position).text, "state", seen->unacked ? "unacked" : "ready",
                  "truncated", message->body.size > listing->truncate_bytes);
    json_object_update_new(row, message_to_json(message, seen->redelivered, listing->truncate_bytes, false));
    json_array_append_new(json_object_get(request->result, "messages"), row);
    listing->shown_bytes += message->properties.size + min_u64(message->body.size, listing->truncate_bytes);
}

/* It looks one message past the page, so that the last page says that it is. */
static void fill_page(void *owner)
{
    struct request *request = owner;
    struct listing *listing = request->state;
    struct sighting seen;
    enum browse_result result;
    while ((result = browser_next(listing->browser, &seen)) == BROWSE_FOUND) {
        if (json_array_size(json_object_get(request->result, "messages")) == listing->count ||
            listing->shown_bytes >= PAGE_BYTES) {
            json_object_set_new(request->result, "next", json_string(value_id(seen.position).text));
            break;
        }
        add_message(request, &seen);
    }
    if (result == BROWSE_INTERRUPTED) {
        close_browser(listing);
        request_yield(request, begin);
    } else if (result != BROWSE_WAIT) {
        request_done(request);
    }
}

static json_t *index_to_json(struct slice header)
{
    return header.data ? json_pack("{so}", "header", header.size ? text_to_json(header) : json_null()) : json_null();
}

/* Without an answer, the master's node was lost. */
static void on_forwarded(struct request *request)
{
    (request->result ? request_done : begin)(request);
}

enum readiness { READY_HERE, READY_ELSEWHERE, AWAITS_MASTER, AWAITS_INDEX };

static enum readiness readiness(const struct request *request, const struct handle *queue)
{
    const struct listing *listing = request->state;
    const struct cluster *cluster = request->node->cluster;
    if (browse_possible(queue))
        return listing->term.kind && browse_unindexed(queue) ? AWAITS_INDEX : READY_HERE;
    bool elsewhere = copies_master(queue) != cluster_self(cluster) && cluster_link(cluster, copies_master(queue));
    return elsewhere ? READY_ELSEWHERE : AWAITS_MASTER;
}

static bool may_wait(const struct request *request, const struct handle *queue)
{
    uint64_t waited_ms = loop_now_ms(request->node->loop) - ((const struct listing *)request->state)->began_ms;
    enum readiness state = readiness(request, queue);
    return (state == AWAITS_INDEX && waited_ms < INDEX_PATIENCE_MS) ||
           (state == AWAITS_MASTER && waited_ms < MASTER_PATIENCE_MS && !handle_stranded(queue));
}

static bool wait_is_over(struct request *request)
{
    struct error error;
    const struct handle *queue = copies_find_queue(request, &error);
    return !queue || !may_wait(request, queue);
}

static bool may_list(const struct request *request, const struct handle *queue, struct error *error)
{
    uint8_t kind = ((const struct listing *)request->state)->term.kind;
    struct slice header = browse_key_header(queue);
    if (handle_spec(queue)->owner)
        return error_set(error, FAULT_REFUSED, "the queue is exclusive, so only its own connection may read it");
    if (kind == TERM_KEY && !header.size)
        return error_set(error, FAULT_REFUSED,
                         "the queue has no key header: name one with the policy key lookup-header, or the argument "
                         "x-lookup-header");
    return !kind || header.data ||
           error_set(error, FAULT_REFUSED,
                     "the queue has no index: ask for one with the policy key lookup, or the argument x-lookup");
}

static void proceed(struct request *request)
{
    struct listing *listing = request->state;
    struct error error;
    struct handle *queue = copies_find_queue(request, &error);
    if (!queue || !may_list(request, queue, &error)) {
        request_fail(request, &error);
        return;
    }
    switch (readiness(request, queue)) {
    case READY_HERE:
        request->result =
            json_pack("{s[] sn so}", "messages", "next", "lookup", index_to_json(browse_key_header(queue)));
        listing->shown_bytes = 0;
        listing->browser =
            browser_new(queue, listing->from, listing->term.kind ? &listing->term : NULL, fill_page, request);
        fill_page(request);
        break;
    case READY_ELSEWHERE:
        request_forward(request, copies_master(queue), request->order.operation->name,
                        json_incref(request->order.arguments), on_forwarded);
        break;
    case AWAITS_MASTER:
        request_refuse(request, FAULT_UNAVAILABLE,
                       "the queue's master, on %s, is down or out of touch with the cluster; see cluster_status",
                       request_member_name(request, copies_master(queue)));
        break;
    case AWAITS_INDEX:
        request_refuse(request, FAULT_UNAVAILABLE,
                       "the queue's index is still being built, with about %" PRIu64 " messages to go; try again",
                       browse_unindexed(queue));
        break;
    }
}

static void begin(struct request *request)
{
    json_decref(request->result);
    request->result = NULL;
    request_await(request, wait_is_over, 0, proceed);
}

static bool read_number(const struct request *request, const char *name, json_int_t least, json_int_t most,
                        uint64_t *out, struct error *error)
{
    const json_t *given = request_argument(request, name);
    if (!given)
        return true;
    *out = (uint64_t)json_integer_value(given);
    return (json_integer_value(given) >= least && json_integer_value(given) <= most) ||
           error_set(error, FAULT_USAGE, "<%s> must be from %lld to %lld", name, least, most);
}

static void list_messages(struct request *request, struct lookup_term term)
{
    struct listing *listing = request->state = xmalloc(sizeof *listing);
    *listing = (struct listing){.count = DEFAULT_COUNT,
                                .truncate_bytes = DEFAULT_TRUNCATE_BYTES,
                                .term = term,
                                .began_ms = loop_now_ms(request->node->loop)};
    request->release = release;
    struct error error;
    if (request_argument(request, "from") && !slice_to_u64(request_text(request, "from"), &listing->from))
        request_refuse(request, FAULT_USAGE, "<from> must be the position of a message, in decimal");
    else if (!read_number(request, "count", 1, MAX_COUNT, &listing->count, &error) ||
             !read_number(request, "truncate", 0, PAGE_BYTES, &listing->truncate_bytes, &error))
        request_fail(request, &error);
    else
        begin(request);
}

static void browse_queue(struct request *request)
{
    list_messages(request, (struct lookup_term){0});
}

static void find_messages(struct request *request)
{
    bool by_key = request_argument(request, "key"), by_id = request_argument(request, "message-id");
    if (by_key == by_id)
        request_refuse(request, FAULT_USAGE, "give either <message-id> or <key>");
    else if (by_key)
        list_messages(request, (struct lookup_term){TERM_KEY, request_text(request, "key")});
    else
        list_messages(request, (struct lookup_term){TERM_MESSAGE_ID, request_text(request, "message-id")});
}

static void print_field(const char *name, struct slice text, struct buf *out)
{
    buf_printf(out, "  %-13s", name);
    spelling_put_visible(out, text);
    buf_printf(out, "\n");
}

static void print_message(const json_t *message, struct buf *out)
{
    struct buf properties = {0};
    value_dump(json_object_get(message, "properties"), &properties);
    buf_printf(out, "Position %.*s: %.*s%s, %lld bytes%s\n", SLICE_ARGS(document_text(message, "position")),
               SLICE_ARGS(document_text(message, "state")),
               json_is_true(json_object_get(message, "redelivered")) ? ", redelivered" : "",
               json_integer_value(json_object_get(message, "payload_bytes")),
               json_is_true(json_object_get(message, "truncated")) ? ", truncated" : "");
    print_field("Exchange", document_text(message, "exchange"), out);
    print_field("Routing key", document_text(message, "routing_key"), out);
    print_field("Properties", buf_slice(&properties), out);
    print_field(slice_equal(document_text(message, "payload_encoding"), SLICE("base64")) ? "Base64 body" : "Body",
                document_text(message, "payload"), out);
    buf_deinit(&properties);
}

static void print_page(const json_t *page, struct buf *out)
{
    const json_t *messages = json_object_get(page, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++)
        print_message(json_array_get(messages, i), out);
    if (!json_array_size(messages))
        buf_printf(out, "No messages\n");
    if (document_text(page, "next").size)
        buf_printf(out, "There are more: add --from %.*s\n", SLICE_ARGS(document_text(page, "next")));
}

#define PAGING OPTION("from", TEXT), OPTION("count", INTEGER), OPTION("truncate", INTEGER)

const struct operation message_operations[] = {
    {"browse_queue",
     "Shows a page of a queue's messages, and consumes none",
     {IN_VHOST, PAGING, REQUIRED("queue", NAME)},
     NEEDS_BROKER,
     .run = browse_queue,
     .banner = "Browsing queue '{queue}' in vhost '{vhost}'",
     .print = print_page},
    {"find_messages",
     "Finds a queue's messages by their message-id or their key header, and consumes none",
     {IN_VHOST, OPTION("message-id", TEXT), OPTION("key", TEXT), PAGING, REQUIRED("queue", NAME)},
     NEEDS_BROKER,
     .run = find_messages,
     .banner = "Searching queue '{queue}' in vhost '{vhost}'",
     .print = print_page},
    {0},
};
