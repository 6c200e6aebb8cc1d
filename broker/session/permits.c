#include "broker/session/permits.h"

enum { MAX_PERMITS = 1024 };

/* The values of enum resource_kind come first. */
enum { ABOUT_TOPIC = RESOURCE_QUEUE + 1, ABOUT_IMPERSONATION };

struct question {
    uint8_t room[4 + 2 * UINT8_MAX];
    struct slice key;
};

void permits_forget(struct session *session)
{
    size_t position = 0;
    for (void *key; (key = map_next(&session->permits, &position));)
        free(key);
    map_deinit(&session->permits);
}

static bool known(struct session *session, struct question *question, unsigned about, enum permission permission,
                  struct slice name, struct slice routing_key)
{
    if (session->trusted)
        return true;
    uint64_t generation = access_generation(session->sessions->options.access);
    if (session->permits_generation != generation || session->permits.count >= MAX_PERMITS) {
        permits_forget(session);
        session->permits_generation = generation;
    }
    struct buf key = {question->room, 0, sizeof question->room}; /* Large enough, so it never grows. */
    buf_u8(&key, (uint8_t)about);
    buf_u8(&key, (uint8_t)permission);
    buf_shortstr(&key, name);
    buf_shortstr(&key, routing_key);
    question->key = buf_slice(&key);
    return map_get(&session->permits, question->key) != NULL;
}

static bool remember(struct session *session, const struct question *question)
{
    void *key = memcpy(xmalloc(question->key.size), question->key.data, question->key.size);
    map_put(&session->permits, slice_of(key, question->key.size), key);
    return true;
}

bool permit(struct session *session, enum permission permission, enum resource_kind kind, struct slice name,
            struct error *error)
{
    struct question question;
    return known(session, &question, kind, permission, name, SLICE("")) ||
           (access_check(session->sessions->options.access, session->who, permission, kind, name, error) &&
            remember(session, &question));
}

bool permit_limits_topics(const struct session *session, const struct exchange *exchange)
{
    const struct exchange_spec *spec = exchange_spec(exchange);
    return !session->trusted && slice_equal(spec->type, SLICE("topic")) &&
           access_limits_topics(session->sessions->options.access, session->who, spec->name);
}

bool permit_topic(struct session *session, enum permission permission, const struct exchange *exchange,
                  struct slice key, struct error *error)
{
    const struct exchange_spec *spec = exchange_spec(exchange);
    struct question question;
    return !slice_equal(spec->type, SLICE("topic")) ||
           known(session, &question, ABOUT_TOPIC, permission, spec->name, key) ||
           (access_check_topic(session->sessions->options.access, session->who, session->client_id, permission,
                               spec->name, key, error) &&
            remember(session, &question));
}

bool permit_user_id(struct session *session, struct slice user_id, struct error *error)
{
    struct question question;
    if (slice_equal(user_id, session->who.user) ||
        known(session, &question, ABOUT_IMPERSONATION, PERMISSION_WRITE, SLICE(""), SLICE("")))
        return true;
    if (access_user_tagged(session->sessions->options.access, session->who.user, "impersonator"))
        return remember(session, &question);
    return error_set(error, REPLY_PRECONDITION_FAILED,
                     "user_id property set to '%.*s' but authenticated user was '%.*s'", SLICE_ARGS(user_id),
                     SLICE_ARGS(session->who.user));
}
