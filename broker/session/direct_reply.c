#include "broker/session/direct_reply.h"

#include "broker/session/consume.h"
#include "broker/session/lifetime.h"
#include "broker/session/request.h"

#include <inttypes.h>

enum frame_kind { FRAME_REPLY = 1, FRAME_PROBE, FRAME_ANSWER };
enum { HEX_DIGITS = 16 };

struct address {
    uint64_t node, token;
};

static uint64_t read_hex(struct cursor *c)
{
    uint64_t value = 0;
    for (int i = 0; i < HEX_DIGITS; i++) {
        uint8_t digit = cursor_u8(c);
        if (digit >= '0' && digit <= '9')
            value = value << 4 | (uint64_t)(digit - '0');
        else if (digit >= 'a' && digit <= 'f')
            value = value << 4 | (uint64_t)(digit - 'a' + 10);
        else
            cursor_fail(c);
    }
    return value;
}

static bool read_address(struct slice text, struct address *address)
{
    struct cursor c = cursor_over(text);
    cursor_skip(&c, strlen(DIRECT_REPLY_PREFIX));
    address->node = read_hex(&c);
    address->token = read_hex(&c);
    return slice_starts_with(text, SLICE(DIRECT_REPLY_PREFIX)) && cursor_done(&c);
}

struct slice direct_reply_address(const struct channel *channel, struct reply_address *room)
{
    (void)snprintf(room->text, sizeof room->text, DIRECT_REPLY_PREFIX "%016" PRIx64 "%016" PRIx64,
                   cluster_self(channel->sessions->options.cluster), channel->inbox->token);
    return slice_of(room->text, sizeof room->text - 1);
}

void direct_reply_open_inbox(struct subscription *subscription)
{
    struct channel *channel = subscription->channel;
    do
        loop_random(channel->sessions->options.loop, &subscription->token, sizeof subscription->token);
    while (idmap_get(&channel->sessions->inboxes, subscription->token));
    idmap_put(&channel->sessions->inboxes, subscription->token, channel);
    channel->inbox = subscription;
}

void direct_reply_close_inbox(struct channel *channel)
{
    idmap_remove(&channel->sessions->inboxes, channel->inbox->token);
    channel->inbox = NULL;
}

static struct channel *find_inbox(const struct sessions *sessions, uint64_t token, struct slice vhost)
{
    struct channel *channel = idmap_get(&sessions->inboxes, token);
    return channel && slice_equal(channel->session->who.vhost, vhost) ? channel : NULL;
}

static enum outcome deliver(struct channel *requester, const struct message *message)
{
    if (!requester)
        return OUTCOME_NO_QUEUE;
    return consume_direct_reply(requester, message) ? OUTCOME_ACCEPTED : OUTCOME_REFUSED;
}

static struct buf *begin_frame(struct link *link, enum frame_kind kind, uint64_t token, struct slice vhost)
{
    struct buf *frame = link_begin(link, LINK_DIRECT_REPLY);
    buf_u8(frame, (uint8_t)kind);
    buf_u64(frame, token);
    buf_shortstr(frame, vhost);
    return frame;
}

static inline bool find_among(struct slice keys, struct slice *address)
{
    for (struct cursor c = cursor_over(keys); keys.size && router_next_key(&c, address);)
        if (slice_starts_with(*address, SLICE(DIRECT_REPLY_PREFIX)))
            return true;
    return false;
}

bool direct_reply_find_address(const struct message *message, struct slice *address)
{
    *address = message->routing_key;
    return slice_starts_with(*address, SLICE(DIRECT_REPLY_PREFIX)) || find_among(router_copy_keys(message), address) ||
           find_among(message->blind_keys, address);
}

enum outcome direct_reply_send(struct session *session, struct slice key, const struct blob *blob,
                               const struct message *message)
{
    struct sessions *sessions = session->sessions;
    struct cluster *cluster = sessions->options.cluster;
    struct address address;
    if (!read_address(key, &address))
        return OUTCOME_NO_QUEUE;
    if (address.node == cluster_self(cluster))
        return deliver(find_inbox(sessions, address.token, session->who.vhost), message);
    struct link *link = cluster_link(cluster, address.node);
    if (!link) {
        const struct member *member = cluster_member(cluster, address.node);
        return member && member->session ? OUTCOME_REFUSED : OUTCOME_NO_QUEUE;
    }
    buf_put(begin_frame(link, FRAME_REPLY, address.token, session->who.vhost), blob_slice(blob));
    link_end(link);
    if (link_congested(link) && !list_linked(&session->link_wait))
        list_push(&sessions->link_waiters, &session->link_wait);
    return OUTCOME_ACCEPTED;
}

void direct_reply_stop_probe(struct channel *channel)
{
    list_remove(&channel->probe.link);
}

static void answer(struct channel *channel, bool exists)
{
    struct slice name = channel->request->name;
    direct_reply_stop_probe(channel);
    if (exists)
        request_reply(channel, &(struct channel_reply){.name = name, .consumers = 1});
    else
        request_not_found(channel, "queue", name);
}

void direct_reply_probe(struct channel *channel)
{
    struct sessions *sessions = channel->sessions;
    struct slice name = channel->request->name;
    struct slice vhost = channel->session->who.vhost;
    struct address address;
    if (!read_address(name, &address)) {
        answer(channel, slice_equal(name, SLICE(DIRECT_REPLY_QUEUE)));
        return;
    }
    struct link *link = cluster_link(sessions->options.cluster, address.node);
    if (!link) {
        answer(channel, find_inbox(sessions, address.token, vhost));
        return;
    }
    channel->probe.id = ++sessions->next_probe;
    channel->probe.node = address.node;
    list_push(&sessions->probes, &channel->probe.link);
    buf_u64(begin_frame(link, FRAME_PROBE, address.token, vhost), channel->probe.id);
    link_end(link);
}

/* A zero id matches any. */
static struct channel *find_probe(const struct sessions *sessions, uint64_t node, uint64_t id)
{
    list_each(link, &sessions->probes) {
        struct channel *channel = CONTAINER_OF(link, struct channel, probe.link);
        if (channel->probe.node == node && (!id || channel->probe.id == id))
            return channel;
    }
    return NULL;
}

static bool on_answer(struct sessions *sessions, uint64_t node, struct cursor *c)
{
    struct channel *channel = find_probe(sessions, node, cursor_u64(c));
    bool exists = cursor_u8(c);
    if (channel && cursor_done(c))
        answer(channel, exists);
    return cursor_done(c);
}

static bool on_probe(struct sessions *sessions, uint64_t node, bool exists, struct cursor *c)
{
    uint64_t id = cursor_u64(c);
    struct link *link = cluster_link(sessions->options.cluster, node);
    if (link && cursor_done(c)) {
        struct buf *frame = link_begin(link, LINK_DIRECT_REPLY);
        buf_u8(frame, FRAME_ANSWER);
        buf_u64(frame, id);
        buf_u8(frame, exists);
        link_end(link);
    }
    return cursor_done(c);
}

static bool on_frame(void *owner, uint64_t node, struct slice frame)
{
    struct sessions *sessions = owner;
    struct cursor c = cursor_over(frame);
    uint8_t kind = cursor_u8(&c);
    if (kind == FRAME_ANSWER)
        return on_answer(sessions, node, &c);
    uint64_t token = cursor_u64(&c);
    struct channel *requester = find_inbox(sessions, token, cursor_shortstr(&c));
    if (kind == FRAME_PROBE)
        return on_probe(sessions, node, requester, &c);
    struct message message;
    if (kind != FRAME_REPLY || !message_decode(cursor_rest(&c), &message))
        return false;
    deliver(requester, &message);
    return true;
}

void direct_reply_link_drained(struct sessions *sessions)
{
    for (struct list *link; (link = list_pop(&sessions->link_waiters));)
        session_wake(CONTAINER_OF(link, struct session, link_wait));
}

void direct_reply_link_down(struct sessions *sessions, uint64_t node)
{
    direct_reply_link_drained(sessions);
    for (struct channel *channel; (channel = find_probe(sessions, node, 0));)
        answer(channel, false);
}

void direct_reply_init(struct sessions *sessions)
{
    list_init(&sessions->probes);
    list_init(&sessions->link_waiters);
    cluster_serve(sessions->options.cluster, LINK_DIRECT_REPLY, on_frame, sessions);
}

void direct_reply_deinit(struct sessions *sessions)
{
    cluster_serve(sessions->options.cluster, LINK_DIRECT_REPLY, NULL, NULL);
    idmap_deinit(&sessions->inboxes);
}
