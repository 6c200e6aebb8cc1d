/* What users may do, by the replicated tables of users, permissions and topic permissions.
 *
 * A check costs a look-up and a pattern match. On the message path, remember its result with access_generation. */
#pragma once
#include "common/error.h"
#include "mnesia-lite/mnesia.h"

struct access;

struct access *access_new(struct mnesia *db);
void access_free(struct access *access);

/* Never zero. While it stays the same, so does the result of every function below. */
uint64_t access_generation(const struct access *access);

enum permission { PERMISSION_CONFIGURE, PERMISSION_WRITE, PERMISSION_READ, PERMISSIONS };
enum resource_kind { RESOURCE_EXCHANGE, RESOURCE_QUEUE };

struct principal {
    struct slice user, vhost;
};

/* Each is false with RabbitMQ's reply code and text in *error. */
/* The user has permissions in the virtual host. REPLY_NOT_ALLOWED. */
MUST_USE bool access_check_vhost(struct access *access, struct principal who, struct error *error);
/* The exchange with an empty name is checked as "amq.default". REPLY_ACCESS_REFUSED. */
MUST_USE bool access_check(struct access *access, struct principal who, enum permission permission,
                           enum resource_kind kind, struct slice name, struct error *error);
/* For topic exchanges only: write to publish, read to bind. REPLY_ACCESS_REFUSED.
 * `client_id` is UTF-8, and empty unless the client speaks MQTT. */
MUST_USE bool access_check_topic(struct access *access, struct principal who, struct slice client_id,
                                 enum permission permission, struct slice exchange, struct slice routing_key,
                                 struct error *error);

/* False if access_check_topic passes for every routing key of this exchange. */
bool access_limits_topics(const struct access *access, struct principal who, struct slice exchange);

/* "impersonator" is the tag that allows any `user-id` property. Parses the user's record. */
bool access_user_tagged(const struct access *access, struct slice user, const char *tag);

struct user_limits {
    uint64_t connections, channels; /* UINT64_MAX where there is none. */
};

struct user_limits access_user_limits(const struct access *access, struct slice user);

/* Embed a watcher in its owner. It hears on every node that a user is gone, and closes that user's connections. */
struct access_watcher {
    struct list link;
    void (*on_user_deleted)(struct access_watcher *watcher, struct slice user);
};

void access_watch(struct access *access, struct access_watcher *watcher);
void access_unwatch(struct access_watcher *watcher);
