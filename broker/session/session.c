#include "broker/routing/vhost.h"
#include "broker/session/admission.h"
#include "broker/session/exclusive.h"
#include "broker/session/lifetime.h"
#include "broker/session/permits.h"

#include <inttypes.h>

struct session *session_new(struct sessions *sessions, const struct session_options *options)
{
    struct session *session = xmalloc(sizeof *session);
    *session = (struct session){
        .sessions = sessions,
        .ops = options->ops,
        .owner = options->owner,
        .trusted = options->trusted,
        .hidden = options->hidden,
        .id = sessions->next_id++,
        .connected_wall_ms = loop_wall_ms(sessions->options.loop),
        .name = slice_copy(options->name),
        .client_id = slice_copy(options->client_id),
        .who.user = slice_copy(options->user),
    };
    list_init(&session->stalled);
    list_init(&session->getters);
    list_init(&session->channels);
    list_init(&session->closed_channels);
    list_init(&session->exclusive_queues);
    list_push(&sessions->alive, &session->link);
    idmap_put(&sessions->by_id, session->id, session);
    return session;
}

void session_open(struct session *session, struct slice vhost)
{
    const struct sessions_options *options = &session->sessions->options;
    struct error error;
    session->who.vhost = slice_copy(vhost);
    if (!vhost_find(options->router, vhost)) {
        error_set(&error, REPLY_NOT_ALLOWED, "vhost %.*s not found", SLICE_ARGS(vhost));
    } else if (session->trusted || access_check_vhost(options->access, session->who, &error)) {
        admission_start(session);
        return;
    }
    session->ops->on_open(session->owner, &error);
}

struct slice session_vhost(const struct session *session)
{
    return session->who.vhost;
}

void session_note_octets(struct session *session, uint64_t received, uint64_t sent)
{
    struct meter *meter = &session->meter;
    meter_add(meter, STAT_RECEIVED_OCTETS, (int64_t)received - meter_total(meter, STAT_RECEIVED_OCTETS));
    meter_add(meter, STAT_SENT_OCTETS, (int64_t)sent - meter_total(meter, STAT_SENT_OCTETS));
}

static void close_channels(struct session *session)
{
    while (!list_empty(&session->channels))
        channel_close(CONTAINER_OF(session->channels.next, struct channel, link));
}

void session_finish(struct session *session, void (*done)(void *owner))
{
    close_channels(session);
    session->finished = done;
    exclusive_release(session);
}

void session_close(struct session *session)
{
    if (session->closed)
        return;
    session->closed = true;
    session_finish(session, NULL);
    exclusive_disown(session);
    admission_end(session);
    task_cancel(&session->resume);
    task_cancel(&session->evict);
    list_remove(&session->link_wait);
    idmap_remove(&session->sessions->by_id, session->id);
    list_remove(&session->link);
    list_push(&session->sessions->closed, &session->link);
    session_reap_if_idle(session);
}

void session_free(struct session *session)
{
    for (struct list *link; (link = list_pop(&session->closed_channels));)
        channel_free(CONTAINER_OF(link, struct channel, link));
    task_cancel(&session->reap);
    task_cancel(&session->admit_gets);
    list_remove(&session->link);
    permits_forget(session);
    slice_free(session->name);
    slice_free(session->client_id);
    slice_free(session->who.user);
    slice_free(session->who.vhost);
    free(session->eviction);
    free(session);
}

static void reap(struct task *task)
{
    session_free(CONTAINER_OF(task, struct session, reap));
}

void session_reap_if_idle(struct session *session)
{
    if (session->closed && list_empty(&session->closed_channels))
        loop_defer(session->sessions->options.loop, &session->reap, reap);
}

static void evict(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, evict);
    struct error error;
    error_set(&error, REPLY_CONNECTION_FORCED, "%s", session->eviction);
    session->ops->on_evict(session->owner, &error);
}

void session_evict(struct session *session, const char *reason)
{
    if (session->eviction)
        return;
    session->eviction = xstrdup(reason);
    loop_defer(session->sessions->options.loop, &session->evict, evict);
}

COLD static void set_blocked(struct session *session, const char *reason)
{
    if (session->blocked == (reason != NULL))
        return;
    session->blocked = reason != NULL;
    if (session->ops->on_blocked)
        session->ops->on_blocked(session->owner, reason);
}

bool session_may_publish(struct session *session)
{
    const char *alarm = session->sessions->alarm;
    if (UNLIKELY(alarm || session->blocked))
        set_blocked(session, alarm);
    return !alarm && !session->throttled && !list_linked(&session->link_wait);
}

static void resume(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, resume);
    if (!session->sessions->alarm)
        set_blocked(session, NULL);
    session->ops->on_resume(session->owner);
}

void session_wake(struct session *session)
{
    if (!session->closed)
        loop_defer(session->sessions->options.loop, &session->resume, resume);
}

bool session_may_add_channel(const struct session *session, struct error *error)
{
    uint64_t limit = access_user_limits(session->sessions->options.access, session->who.user).channels;
    if (session->hidden || limit == UINT64_MAX)
        return true;
    uint64_t count = 0;
    list_each(link, &session->sessions->alive) {
        const struct session *other = CONTAINER_OF(link, struct session, link);
        if (!other->hidden && slice_equal(other->who.user, session->who.user))
            count += other->channel_count;
    }
    return count < limit || error_set(error, REPLY_NOT_ALLOWED,
                                      "number of channels opened for user '%.*s' has reached the maximum allowed "
                                      "user limit of (%" PRIu64 ")",
                                      SLICE_ARGS(session->who.user), limit);
}

void session_describe(const struct session *session, json_t *row)
{
    if (session->ops->describe)
        session->ops->describe(session->owner, row);
}
