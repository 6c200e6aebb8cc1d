#include "broker/session/admission.h"

#include "broker/routing/vhost.h"
#include "broker/session/request.h"

#include <inttypes.h>

enum { RECORD_VERSION = 1 };

struct record_key {
    uint8_t bytes[1 + sizeof(uint64_t)];
};

static struct slice record_key(struct record_key *room, const struct session *session, enum quota quota)
{
    struct buf key = {room->bytes, 0, sizeof room->bytes}; /* Exactly large enough, so it never grows. */
    buf_u8(&key, (uint8_t)quota);
    buf_u64(&key, session->id);
    return buf_slice(&key);
}

/* UINT64_MAX if there is none. */
static uint64_t limit_of(const struct session *session, enum quota quota)
{
    const struct sessions_options *options = &session->sessions->options;
    if (session->hidden)
        return UINT64_MAX;
    if (quota == QUOTA_USER)
        return access_user_limits(options->access, session->who.user).connections;
    const struct vhost *vhost = vhost_find(options->router, session->who.vhost);
    return vhost && vhost->max_connections >= 0 ? (uint64_t)vhost->max_connections : UINT64_MAX;
}

static struct mnesia_txn *count_in(struct session *session, enum quota quota, uint64_t limit)
{
    struct mnesia_ref parent = quota == QUOTA_USER ? (struct mnesia_ref){TABLE_USERS, session->who.user}
                                                   : (struct mnesia_ref){TABLE_VHOSTS, session->who.vhost};
    struct mnesia_ties ties = {.parents = {parent, cluster_session_ref(session->sessions->options.cluster)}};
    struct mnesia_txn *txn = mnesia_txn_new();
    struct record_key room;
    const uint8_t version = RECORD_VERSION;
    mnesia_put(txn, TABLE_CONNECTIONS, record_key(&room, session, quota), slice_of(&version, 1), &ties);
    mnesia_guard_children(txn, parent.table, parent.key, TABLE_CONNECTIONS, limit);
    session->counted[quota] = true;
    return txn;
}

static void refuse(struct session *session, enum mnesia_result result)
{
    struct error error;
    struct principal who = session->who;
    uint64_t limit = limit_of(session, session->admitting);
    if (result != MNESIA_CONFLICT || !cluster_session(session->sessions->options.cluster))
        request_explain(session->sessions->db, MNESIA_UNAVAILABLE, &error);
    else if (session->admitting == QUOTA_VHOST)
        error_set(&error, REPLY_NOT_ALLOWED,
                  "access to vhost '%.*s' refused for user '%.*s': connection limit (%" PRIu64 ") is reached",
                  SLICE_ARGS(who.vhost), SLICE_ARGS(who.user), limit);
    else
        error_set(&error, REPLY_NOT_ALLOWED,
                  "connection refused for user '%.*s': user connection limit (%" PRIu64 ") is reached",
                  SLICE_ARGS(who.user), limit);
    session->ops->on_open(session->owner, &error);
}

static void on_counted(struct mnesia_call *call, enum mnesia_result result)
{
    struct session *session = CONTAINER_OF(call, struct session, admission);
    if (result == MNESIA_OK)
        admission_start(session);
    else
        refuse(session, result);
}

static bool is_client(const struct session *session)
{
    return !session->hidden && !session->trusted;
}

void admission_start(struct session *session)
{
    uint64_t most = session->sessions->options.max_connections;
    if (is_client(session) && session->sessions->clients >= most) {
        struct error error;
        error_set(&error, REPLY_NOT_ALLOWED, "connection refused: node connection limit (%" PRIu64 ") is reached",
                  most);
        session->ops->on_open(session->owner, &error);
        return;
    }
    for (enum quota quota = 0; quota < QUOTAS; quota++) {
        uint64_t limit = limit_of(session, quota);
        if (limit == UINT64_MAX || session->counted[quota])
            continue;
        session->admitting = quota;
        session->admission.done = on_counted;
        mnesia_submit(session->sessions->db, count_in(session, quota, limit), MNESIA_WAIT_HERE, &session->admission);
        return;
    }
    session->open = true;
    session->sessions->listed += !session->hidden;
    session->sessions->clients += is_client(session);
    if (!session->hidden)
        meter_init(&session->meter, session->sessions->options.stats, METER_CONNECTION, session->who.vhost);
    meter_add_above(&session->meter, STAT_CONNECTION_OPENED, 1);
    session->ops->on_open(session->owner, NULL);
}

void admission_end(struct session *session)
{
    mnesia_abandon(&session->admission);
    session->sessions->listed -= session->open && !session->hidden;
    session->sessions->clients -= session->open && is_client(session);
    session->open = false;
    meter_add_above(&session->meter, STAT_CONNECTION_CLOSED, 1);
    meter_deinit(&session->meter);
    for (enum quota quota = 0; quota < QUOTAS; quota++) {
        if (!session->counted[quota])
            continue;
        struct mnesia_txn *txn = mnesia_txn_new();
        struct record_key room;
        mnesia_delete(txn, TABLE_CONNECTIONS, record_key(&room, session, quota));
        mnesia_submit(session->sessions->db, txn, MNESIA_WAIT_HERE, NULL);
    }
}

static void recount(struct task *task)
{
    struct sessions *sessions = CONTAINER_OF(task, struct sessions, recount);
    list_each(link, &sessions->alive) {
        struct session *session = CONTAINER_OF(link, struct session, link);
        for (enum quota quota = 0; session->open && quota < QUOTAS; quota++)
            if (!session->counted[quota] && limit_of(session, quota) != UINT64_MAX)
                mnesia_submit(sessions->db, count_in(session, quota, UINT64_MAX), MNESIA_WAIT_HERE, NULL);
    }
}

void admission_recount(struct sessions *sessions)
{
    loop_defer(sessions->options.loop, &sessions->recount, recount);
}
