#include "broker/auth/access.h"

#include "broker/amqp/reply.h"
#include "broker/auth/document.h"
#include "broker/auth/pattern.h"
#include "broker/auth/users.h"
#include "broker/store/tables.h"
#include "common/map.h"

#include <stdlib.h>

/* The compiled patterns of one record. A NULL one allows nothing. */
struct grant {
    struct pattern *patterns[PERMISSIONS];
};

struct subscription {
    struct mnesia_subscriber subscriber;
    struct access *access;
    uint8_t table;
};

struct access {
    struct mnesia *db;
    uint64_t generation;
    struct idmap grants; /* By the record's version, made at first use. */
    struct buf key;
    struct list watchers;
    struct subscription subscriptions[3];
};

static void grant_free(struct grant *grant)
{
    for (size_t i = 0; grant && i < PERMISSIONS; i++)
        pattern_free(grant->patterns[i]);
    free(grant);
}

static void on_change(struct mnesia_subscriber *subscriber, const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    struct subscription *subscription = CONTAINER_OF(subscriber, struct subscription, subscriber);
    struct access *access = subscription->access;
    access->generation++;
    if (before)
        grant_free(idmap_remove(&access->grants, before->version));
    if (!before || after || subscription->table != TABLE_USERS)
        return;
    list_each(link, &access->watchers) {
        struct access_watcher *watcher = CONTAINER_OF(link, struct access_watcher, link);
        watcher->on_user_deleted(watcher, before->key);
    }
}

struct access *access_new(struct mnesia *db)
{
    static const uint8_t tables[] = {TABLE_USERS, TABLE_PERMISSIONS, TABLE_TOPIC_PERMISSIONS};
    struct access *access = xmalloc(sizeof *access);
    *access = (struct access){.db = db, .generation = 1};
    list_init(&access->watchers);
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        access->subscriptions[i] = (struct subscription){{.on_change = on_change}, access, tables[i]};
        mnesia_subscribe(db, tables[i], &access->subscriptions[i].subscriber);
    }
    return access;
}

void access_free(struct access *access)
{
    for (size_t i = 0; i < COUNT_OF(access->subscriptions); i++)
        mnesia_unsubscribe(&access->subscriptions[i].subscriber);
    size_t position = 0;
    for (struct grant *grant; (grant = idmap_next(&access->grants, &position));)
        grant_free(grant);
    idmap_deinit(&access->grants);
    buf_deinit(&access->key);
    free(access);
}

uint64_t access_generation(const struct access *access)
{
    return access->generation;
}

static const struct mnesia_record *find(const struct mnesia *db, struct buf *room, struct principal who,
                                        const struct slice *exchange)
{
    room->size = 0;
    return mnesia_get(db, exchange ? TABLE_TOPIC_PERMISSIONS : TABLE_PERMISSIONS, permission_key(room, who, exchange));
}

static bool allows(struct access *access, const struct mnesia_record *record, enum permission permission,
                   struct slice subject)
{
    struct grant *grant = idmap_get(&access->grants, record->version);
    if (!grant) {
        json_t *document = document_read(record);
        struct error error;
        grant = xmalloc(sizeof *grant);
        for (enum permission which = 0; which < PERMISSIONS; which++)
            grant->patterns[which] = permission_pattern(document, which, &error);
        idmap_put(&access->grants, record->version, grant);
        json_decref(document);
    }
    return grant->patterns[permission] && pattern_matches(grant->patterns[permission], subject);
}

bool access_check_vhost(struct access *access, struct principal who, struct error *error)
{
    return find(access->db, &access->key, who, NULL) ||
           error_set(error, REPLY_NOT_ALLOWED, "access to vhost '%.*s' refused for user '%.*s'", SLICE_ARGS(who.vhost),
                     SLICE_ARGS(who.user));
}

bool access_check(struct access *access, struct principal who, enum permission permission, enum resource_kind kind,
                  struct slice name, struct error *error)
{
    if (kind == RESOURCE_EXCHANGE && !name.size)
        name = SLICE("amq.default");
    const struct mnesia_record *record = find(access->db, &access->key, who, NULL);
    return (record && allows(access, record, permission, name)) ||
           error_set(error, REPLY_ACCESS_REFUSED, "%s access to %s '%.*s' in vhost '%.*s' refused for user '%.*s'",
                     permission_name(permission), kind == RESOURCE_QUEUE ? "queue" : "exchange", SLICE_ARGS(name),
                     SLICE_ARGS(who.vhost), SLICE_ARGS(who.user));
}

/* A pattern that names the client is compiled anew each time. */
static bool allows_client(struct access *access, const struct mnesia_record *record, struct slice client_id,
                          enum permission permission, struct slice subject)
{
    struct slice variable = SLICE("{client_id}");
    if (!client_id.size || !memmem(record->value.data, record->value.size, variable.data, variable.size))
        return allows(access, record, permission, subject);
    struct error error;
    json_t *document = document_read(record);
    json_object_set_new(document, "client_id", json_stringn((const char *)client_id.data, client_id.size));
    struct pattern *pattern = permission_pattern(document, permission, &error);
    bool allowed = pattern && pattern_matches(pattern, subject);
    pattern_free(pattern);
    json_decref(document);
    return allowed;
}

bool access_check_topic(struct access *access, struct principal who, struct slice client_id, enum permission permission,
                        struct slice exchange, struct slice routing_key, struct error *error)
{
    const struct mnesia_record *record = find(access->db, &access->key, who, &exchange);
    return !record || allows_client(access, record, client_id, permission, routing_key) ||
           error_set(error, REPLY_ACCESS_REFUSED,
                     "%s access to topic '%.*s' in exchange '%.*s' in vhost '%.*s' refused for user '%.*s'",
                     permission_name(permission), SLICE_ARGS(routing_key), SLICE_ARGS(exchange), SLICE_ARGS(who.vhost),
                     SLICE_ARGS(who.user));
}

bool access_limits_topics(const struct access *access, struct principal who, struct slice exchange)
{
    struct buf key = {0};
    bool limited = mnesia_count(access->db, TABLE_TOPIC_PERMISSIONS) && find(access->db, &key, who, &exchange);
    buf_deinit(&key);
    return limited;
}

bool access_user_tagged(const struct access *access, struct slice user, const char *tag)
{
    json_t *document = user_find(access->db, user), *held;
    bool tagged = false;
    size_t index;
    json_array_foreach(json_object_get(document, "tags"), index, held)
        tagged |= json_is_string(held) && strcmp(json_string_value(held), tag) == 0;
    json_decref(document);
    return tagged;
}

static uint64_t limit_of(const json_t *user, const char *name)
{
    const json_t *limit = json_object_get(json_object_get(user, "limits"), name);
    return limit && json_integer_value(limit) >= 0 ? (uint64_t)json_integer_value(limit) : UINT64_MAX;
}

struct user_limits access_user_limits(const struct access *access, struct slice user)
{
    json_t *document = user_find(access->db, user);
    struct user_limits limits = {limit_of(document, "max-connections"), limit_of(document, "max-channels")};
    json_decref(document);
    return limits;
}

void access_watch(struct access *access, struct access_watcher *watcher)
{
    list_push(&access->watchers, &watcher->link);
}

void access_unwatch(struct access_watcher *watcher)
{
    list_remove(&watcher->link);
}
