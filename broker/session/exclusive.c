#include "broker/session/exclusive.h"

enum { RETRY_MS = 1000 };

struct owned {
    struct sessions *sessions;
    struct session *session; /* NULL once nobody waits for it. */
    struct list link;
    struct handle *queue;
    struct handle_call call;
    struct timer retry;
};

static void report_finished(struct session *session)
{
    void (*finished)(void *owner) = session->finished;
    if (!finished || !list_empty(&session->exclusive_queues))
        return;
    session->finished = NULL;
    finished(session->owner);
}

static void owned_free(struct owned *owned)
{
    list_remove(&owned->link);
    handle_abandon(&owned->call);
    timer_stop(&owned->retry);
    handle_unref(owned->queue);
    free(owned);
}

static void forget(struct owned *owned)
{
    idmap_remove(&owned->sessions->exclusive_queues, handle_identity(owned->queue));
    owned_free(owned);
}

static void on_retry(struct timer *timer);

static void on_deleted(struct handle_call *call, const struct handle_reply *reply)
{
    struct owned *owned = CONTAINER_OF(call, struct owned, call);
    struct session *session = owned->session;
    list_remove(&owned->link);
    owned->session = NULL;
    if (reply->error && !handle_deleted(owned->queue))
        timer_start(owned->sessions->options.loop, &owned->retry, RETRY_MS, on_retry);
    else
        forget(owned);
    if (session)
        report_finished(session);
}

static void delete_queue(struct owned *owned)
{
    owned->call.done = on_deleted;
    if (!owned->call.pending)
        handle_delete(owned->queue, false, false, &owned->call);
}

static void on_retry(struct timer *timer)
{
    delete_queue(CONTAINER_OF(timer, struct owned, retry));
}

static void adopt(struct sessions *sessions, const struct mnesia_record *record)
{
    struct cursor key = cursor_over(record->key);
    struct slice vhost = cursor_shortstr(&key);
    struct handle *queue = queues_find(sessions->options.queues, vhost, cursor_rest(&key));
    uint64_t owner = queue ? handle_spec(queue)->owner : 0;
    if (owner < sessions->first_id || owner >= sessions->next_id)
        return;
    struct owned *owned = xcalloc(1, sizeof *owned);
    owned->sessions = sessions;
    owned->queue = handle_ref(queue);
    owned->session = idmap_get(&sessions->by_id, owner);
    idmap_put(&sessions->exclusive_queues, record->created, owned);
    if (owned->session)
        list_push(&owned->session->exclusive_queues, &owned->link);
    if (!owned->session || owned->session->finished)
        delete_queue(owned);
}

static void on_queue_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                            const struct mnesia_record *after)
{
    struct sessions *sessions = CONTAINER_OF(subscriber, struct sessions, queue_subscriber);
    struct owned *owned = after ? NULL : idmap_get(&sessions->exclusive_queues, before->created);
    if (!before)
        adopt(sessions, after);
    else if (owned && !owned->call.pending)
        forget(owned);
}

void exclusive_init(struct sessions *sessions)
{
    sessions->queue_subscriber.on_change = on_queue_change;
    mnesia_subscribe(sessions->db, TABLE_QUEUES, &sessions->queue_subscriber);
}

void exclusive_deinit(struct sessions *sessions)
{
    mnesia_unsubscribe(&sessions->queue_subscriber);
    size_t position = 0;
    for (struct owned *owned; (owned = idmap_next(&sessions->exclusive_queues, &position));)
        owned_free(owned);
    idmap_deinit(&sessions->exclusive_queues);
}

void exclusive_release(struct session *session)
{
    list_each(link, &session->exclusive_queues)
        delete_queue(CONTAINER_OF(link, struct owned, link));
    report_finished(session);
}

void exclusive_disown(struct session *session)
{
    for (struct list *link; (link = list_pop(&session->exclusive_queues));)
        CONTAINER_OF(link, struct owned, link)->session = NULL;
}
