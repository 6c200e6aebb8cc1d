/* The records of users, permissions and topic permissions. Each is a document (document.h) with the fields of
 * RabbitMQ's definitions:
 *
 *   TABLE_USERS              name                     name, password_hash, hashing_algorithm, tags, limits
 *   TABLE_PERMISSIONS        vhost, user              user, vhost, configure, write, read
 *   TABLE_TOPIC_PERMISSIONS  vhost, user, exchange    user, vhost, exchange, write, read
 *
 * Every part of a key but the last has a one-byte length. Permissions are deleted with their user or virtual host. */
#pragma once
#include "broker/auth/access.h"
#include "broker/auth/password.h"
#include "common/buf.h"

#include <jansson.h>

/* A new reference. NULL if there is no such user, or a newer release wrote the record. */
json_t *user_find(const struct mnesia *db, struct slice name);

/* A user without password, tags or limits. */
json_t *user_new(const char *name);
void user_set_password(json_t *user, const struct password_hash *hash);
struct password_hash user_password(const json_t *user);

/* The field that holds a permission's pattern. */
const char *permission_name(enum permission permission);

/* Appends the key of the principal's permissions, or of its topic permissions if `exchange` is not NULL. A name that is
 * too long gives a key that no record has. */
struct slice permission_key(struct buf *out, struct principal who, const struct slice *exchange);

/* Each checks the document and adds its write to txn. False, with a reply code in *error, if it is invalid. */
MUST_USE bool user_put(struct mnesia_txn *txn, const json_t *user, struct error *error);
/* `table` is one of the two tables of permissions. The write conflicts if the user or virtual host is missing. */
MUST_USE bool permission_put(struct mnesia_txn *txn, uint8_t table, const json_t *permission, struct error *error);

/* Compiles one pattern of such a document, with {username} and {vhost} filled in if it is a topic permission.
 * An empty pattern allows only the empty name. NULL, with *error set, if it is missing or invalid. */
struct pattern *permission_pattern(const json_t *document, enum permission permission, struct error *error);
