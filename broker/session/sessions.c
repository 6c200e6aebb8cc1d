#include "broker/session/admission.h"
#include "broker/session/direct_reply.h"
#include "broker/session/exclusive.h"
#include "broker/session/lifetime.h"

static bool field_matches(struct slice wanted, struct slice actual)
{
    return !wanted.size || slice_equal(wanted, actual);
}

size_t sessions_evict(struct sessions *sessions, const struct session_filter *filter, const char *reason)
{
    size_t count = 0;
    list_each(link, &sessions->alive) {
        struct session *session = CONTAINER_OF(link, struct session, link);
        if (!session->hidden && (!filter->id || filter->id == session->id) &&
            field_matches(filter->name, session->name) && field_matches(filter->user, session->who.user) &&
            field_matches(filter->vhost, session->who.vhost)) {
            session_evict(session, reason);
            count++;
        }
    }
    return count;
}

static void on_user_deleted(struct access_watcher *watcher, struct slice user)
{
    struct error reason;
    error_set(&reason, 0, "user '%.*s' is deleted", SLICE_ARGS(user));
    if (user.size)
        sessions_evict(CONTAINER_OF(watcher, struct sessions, access_watcher), &(struct session_filter){.user = user},
                       reason.text);
}

static void on_user_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                           const struct mnesia_record *after)
{
    if (before && after)
        admission_recount(CONTAINER_OF(subscriber, struct sessions, user_subscriber));
}

static void on_vhost_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                            const struct mnesia_record *after)
{
    struct sessions *sessions = CONTAINER_OF(subscriber, struct sessions, vhost_subscriber);
    if (before && after) {
        admission_recount(sessions);
    } else if (before) {
        struct error reason;
        error_set(&reason, 0, "broker forced connection closure with reason 'vhost '%.*s' is deleted'",
                  SLICE_ARGS(before->key));
        sessions_evict(sessions, &(struct session_filter){.vhost = before->key}, reason.text);
    }
}

static void on_session_lost(struct cluster_watcher *watcher)
{
    sessions_evict(CONTAINER_OF(watcher, struct sessions, cluster_watcher), &(struct session_filter){0},
                   "the cluster declared this node down and released what its clients held");
}

static void on_blank(struct cluster_watcher *watcher)
{
    spread_reset(&CONTAINER_OF(watcher, struct sessions, cluster_watcher)->spread);
}

static void on_link(struct cluster_watcher *watcher, uint64_t node, bool up)
{
    if (!up)
        direct_reply_link_down(CONTAINER_OF(watcher, struct sessions, cluster_watcher), node);
}

static void on_drain(struct cluster_watcher *watcher, UNUSED uint64_t node)
{
    direct_reply_link_drained(CONTAINER_OF(watcher, struct sessions, cluster_watcher));
}

struct sessions *sessions_new(const struct sessions_options *options)
{
    struct sessions *sessions = xmalloc(sizeof *sessions);
    uint64_t random;
    loop_random(options->loop, &random, sizeof random);
    uint64_t first_id = (random >> 2) + 1; /* Never zero, and a JSON integer can hold every id. */
    *sessions = (struct sessions){
        .options = *options,
        .db = cluster_db(options->cluster),
        .messages = blob_pool_new(),
        .first_id = first_id,
        .next_id = first_id,
        .cluster_watcher = {.on_blank = on_blank,
                            .on_session_lost = on_session_lost,
                            .on_link = on_link,
                            .on_drain = on_drain},
        .access_watcher.on_user_deleted = on_user_deleted,
        .vhost_subscriber.on_change = on_vhost_change,
        .user_subscriber.on_change = on_user_change,
    };
    list_init(&sessions->alive);
    list_init(&sessions->closed);
    cluster_watch(options->cluster, &sessions->cluster_watcher);
    access_watch(options->access, &sessions->access_watcher);
    mnesia_subscribe(sessions->db, TABLE_VHOSTS, &sessions->vhost_subscriber);
    mnesia_subscribe(sessions->db, TABLE_USERS, &sessions->user_subscriber);
    spread_init(&sessions->spread, options->loop, options->cluster);
    exclusive_init(sessions);
    direct_reply_init(sessions);
    return sessions;
}

void sessions_free(struct sessions *sessions)
{
    ASSERT(list_empty(&sessions->alive));
    for (struct list *link; (link = list_pop(&sessions->closed));)
        session_free(CONTAINER_OF(link, struct session, link));
    direct_reply_deinit(sessions);
    exclusive_deinit(sessions);
    spread_deinit(&sessions->spread);
    mnesia_unsubscribe(&sessions->user_subscriber);
    mnesia_unsubscribe(&sessions->vhost_subscriber);
    access_unwatch(&sessions->access_watcher);
    cluster_unwatch(&sessions->cluster_watcher);
    task_cancel(&sessions->recount);
    idmap_deinit(&sessions->by_id);
    blob_pool_free(sessions->messages);
    free(sessions->alarm);
    free(sessions);
}

void sessions_set_alarm(struct sessions *sessions, const char *reason)
{
    free(sessions->alarm);
    sessions->alarm = reason ? xstrdup(reason) : NULL;
    list_each(link, &sessions->alive) {
        struct session *session = CONTAINER_OF(link, struct session, link);
        if (reason ? session->throttled : session->blocked)
            session_wake(session);
    }
}

size_t sessions_count(const struct sessions *sessions)
{
    return sessions->listed;
}

static void visit_consumers(const struct channel *channel, const struct channel_info *channel_info,
                            const struct sessions_visitor *visitor, void *owner)
{
    list_each(link, &channel->subscriptions) {
        const struct subscription *subscription = CONTAINER_OF(link, struct subscription, link);
        struct consumer_info info = {
            .channel = channel_info,
            .queue = subscription->queue ? handle_spec(subscription->queue)->name : SLICE(DIRECT_REPLY_QUEUE),
            .tag = subscription->tag,
            .arguments = subscription->arguments,
            .prefetch = subscription->prefetch,
            .no_ack = subscription->no_ack,
            .exclusive = subscription->exclusive,
        };
        visitor->on_consumer(owner, &info);
    }
}

static void visit_channel(const struct channel *channel, const struct session_info *session,
                          const struct sessions_visitor *visitor, void *owner)
{
    struct channel_info info = {
        .session = session,
        .number = channel->number,
        .confirm = channel->mode == MODE_CONFIRM,
        .transactional = channel->mode == MODE_TRANSACTION,
        .consumers = channel->by_tag.count,
        .prefetch = channel->prefetch,
        .global_prefetch = channel->global_prefetch,
        .unacked = channel->unacked.count,
        .unconfirmed = channel->mode == MODE_CONFIRM ? channel->receipts.ring.count : 0,
        .uncommitted_messages = channel->transaction.publishes.count,
        .uncommitted_acks = channel->transaction.settlements.count,
        .meter = &channel->meter,
    };
    if (visitor->on_channel)
        visitor->on_channel(owner, &info);
    if (visitor->on_consumer)
        visit_consumers(channel, &info, visitor, owner);
}

static const char *state_of(const struct session *session)
{
    if (session->sessions->alarm)
        return session->blocked ? "blocked" : "blocking";
    return session->throttled ? "flow" : "running";
}

uint64_t sessions_visit(const struct sessions *sessions, const struct sessions_visitor *visitor, void *owner)
{
    size_t shown = 0;
    list_each(link, &sessions->alive) {
        const struct session *session = CONTAINER_OF(link, struct session, link);
        if (session->id <= visitor->after_id || !session->open || session->hidden)
            continue;
        struct session_info info = {
            .id = session->id,
            .name = session->name,
            .user = session->who.user,
            .vhost = session->who.vhost,
            .state = state_of(session),
            .connected_wall_ms = session->connected_wall_ms,
            .channels = session->channel_count,
            .meter = &session->meter,
            .session = session,
        };
        if (visitor->on_session)
            visitor->on_session(owner, &info);
        list_each(channel, &session->channels)
            visit_channel(CONTAINER_OF(channel, struct channel, link), &info, visitor, owner);
        if (++shown == visitor->most)
            return session->id;
    }
    return 0;
}
