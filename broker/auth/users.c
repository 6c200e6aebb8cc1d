#include "broker/auth/users.h"

#include "broker/amqp/reply.h"
#include "broker/auth/document.h"
#include "broker/auth/pattern.h"
#include "broker/store/tables.h"
#include "common/cursor.h"

#include <ctype.h>

json_t *user_find(const struct mnesia *db, struct slice name)
{
    return document_read(mnesia_get(db, TABLE_USERS, name));
}

json_t *user_new(const char *name)
{
    json_t *user = json_pack("{ss s[] s{}}", "name", name, "tags", "limits");
    user_set_password(user, &(struct password_hash){.scheme = PASSWORD_SHA256});
    return user;
}

void user_set_password(json_t *user, const struct password_hash *hash)
{
    json_object_set_new(user, "password_hash", json_string(hash->text));
    json_object_set_new(user, "hashing_algorithm", json_string(password_scheme_name(hash->scheme)));
}

static bool parse_password(const json_t *user, struct password_hash *out, struct error *error)
{
    return password_hash_parse((const char *)document_text(user, "hashing_algorithm").data,
                               (const char *)document_text(user, "password_hash").data, out, error);
}

struct password_hash user_password(const json_t *user)
{
    struct password_hash hash;
    struct error error;
    return parse_password(user, &hash, &error) ? hash : (struct password_hash){0};
}

static bool limits_valid(json_t *limits, struct error *error)
{
    const char *key;
    json_t *value;
    if (!json_is_object(limits))
        return error_set(error, REPLY_PRECONDITION_FAILED, "a user's limits must be a JSON object");
    json_object_foreach(limits, key, value) {
        if (strcmp(key, "max-connections") != 0 && strcmp(key, "max-channels") != 0)
            return error_set(error, REPLY_PRECONDITION_FAILED,
                             "'%s' is not a user limit: use max-connections or max-channels", key);
        if (!json_is_integer(value))
            return error_set(error, REPLY_PRECONDITION_FAILED, "%s must be an integer", key);
    }
    return true;
}

bool user_put(struct mnesia_txn *txn, const json_t *user, struct error *error)
{
    struct slice name = document_text(user, "name");
    struct password_hash hash;
    if (!name.size || name.size > UINT8_MAX)
        return error_set(error, REPLY_PRECONDITION_FAILED, "a user's name must be 1 to 255 bytes of UTF-8");
    if (!parse_password(user, &hash, error) || !limits_valid(json_object_get(user, "limits"), error))
        return false;
    document_put(txn, TABLE_USERS, name, user, NULL);
    return true;
}

const char *permission_name(enum permission permission)
{
    static const char *const names[PERMISSIONS] = {"configure", "write", "read"};
    return names[permission];
}

struct slice permission_key(struct buf *out, struct principal who, const struct slice *exchange)
{
    if (who.vhost.size > UINT8_MAX || who.user.size > UINT8_MAX)
        return SLICE("");
    buf_shortstr(out, who.vhost);
    if (exchange)
        buf_shortstr(out, who.user);
    buf_put(out, exchange ? *exchange : who.user);
    return buf_slice(out);
}

/* A name stays text: a user called ".*" must not gain every topic. */
static void put_quoted(struct buf *out, struct slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (ispunct(text.data[i]))
            buf_u8(out, '\\');
        buf_u8(out, text.data[i]);
    }
}

static bool expand(struct cursor *c, struct slice variable, struct slice value, struct buf *out)
{
    if (!slice_starts_with(slice_of(c->at, cursor_left(c)), variable))
        return false;
    cursor_skip(c, variable.size);
    put_quoted(out, value);
    return true;
}

struct pattern *permission_pattern(const json_t *document, enum permission permission, struct error *error)
{
    const char *field = permission_name(permission);
    if (!json_is_string(json_object_get(document, field))) {
        error_set(error, REPLY_PRECONDITION_FAILED, "the '%s' pattern is missing", field);
        return NULL;
    }
    bool topic = json_object_get(document, "exchange");
    struct slice client_id = document_text(document, "client_id");
    struct buf text = {0};
    for (struct cursor c = cursor_over(document_text(document, field)); cursor_left(&c);) {
        if (!topic || !(expand(&c, SLICE("{username}"), document_text(document, "user"), &text) ||
                        expand(&c, SLICE("{vhost}"), document_text(document, "vhost"), &text) ||
                        (client_id.size && expand(&c, SLICE("{client_id}"), client_id, &text))))
            buf_u8(&text, cursor_u8(&c));
    }
    struct pattern *pattern = pattern_new(text.size ? buf_slice(&text) : SLICE("^$"), error);
    buf_deinit(&text);
    return pattern;
}

bool permission_put(struct mnesia_txn *txn, uint8_t table, const json_t *permission, struct error *error)
{
    bool topic = table == TABLE_TOPIC_PERMISSIONS;
    for (enum permission which = topic ? PERMISSION_WRITE : PERMISSION_CONFIGURE; which < PERMISSIONS; which++) {
        struct pattern *pattern = permission_pattern(permission, which, error);
        if (!pattern)
            return false;
        pattern_free(pattern);
    }
    struct principal who = {document_text(permission, "user"), document_text(permission, "vhost")};
    struct slice exchange = document_text(permission, "exchange");
    if (exchange.size > UINT8_MAX)
        return error_set(error, REPLY_PRECONDITION_FAILED, "an exchange's name has at most 255 bytes");
    struct mnesia_ties ties = {.parents = {{TABLE_USERS, who.user}, {TABLE_VHOSTS, who.vhost}}};
    struct buf key = {0};
    document_put(txn, table, permission_key(&key, who, topic ? &exchange : NULL), permission, &ties);
    buf_deinit(&key);
    return true;
}
