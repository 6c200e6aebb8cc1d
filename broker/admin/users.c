/* Operations on users. */
#include "broker/auth/users.h"
#include "broker/admin/request.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/store/tables.h"

/* Writes the user back with these fields replaced. Takes the reference. */
static bool amend(struct request *request, json_t *fields, struct mnesia_txn *txn, struct error *error)
{
    struct slice name = request_text(request, "username");
    const struct mnesia_record *record = mnesia_get(cluster_db(request->node->cluster), TABLE_USERS, name);
    json_t *user = document_read(record);
    bool ok = request_find_user(request, name, error) &&
              (user || error_set(error, FAULT_REFUSED, "a newer release of Warren wrote this user; upgrade this node"));
    if (ok) {
        mnesia_guard_version(txn, TABLE_USERS, name, record->version);
        json_object_update(user, fields);
        ok = user_put(txn, user, error);
    }
    json_decref(user);
    json_decref(fields);
    return ok;
}

/* The fields of the password, as hash_then left them. */
static json_t *hashed_password(const struct request *request)
{
    return json_array_get(json_object_get(request->notes, "users"), 0);
}

static void hash_then(struct request *request, operation_step *next)
{
    const char *password = request_string(request, "password");
    if (!*password)
        request_refuse(request, FAULT_USAGE, "the password is empty; for a user without one, use clear_password");
    else if (request_flag(request, "pre-hashed-password"))
        request_hash_passwords(request,
                               json_pack("[{ss ss}]", "password_hash", password, "hashing_algorithm",
                                         password_scheme_name(PASSWORD_SHA256)),
                               next);
    else
        request_hash_passwords(request, json_pack("[{ss}]", "password", password), next);
}

static bool build_user(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    const char *name = request_string(request, "username");
    if (mnesia_get(cluster_db(request->node->cluster), TABLE_USERS, slice_from(name)))
        return error_set(error, FAULT_EXISTS, "user '%s' already exists", name);
    json_t *user = user_new(name);
    json_object_update(user, hashed_password(request));
    mnesia_guard_absent(txn, TABLE_USERS, slice_from(name));
    bool ok = user_put(txn, user, error);
    json_decref(user);
    return ok;
}

static void commit_user(struct request *request)
{
    request_commit(request, build_user, request_done);
}

static void add_user(struct request *request)
{
    hash_then(request, commit_user);
}

static bool build_password(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    return amend(request, json_incref(hashed_password(request)), txn, error);
}

static void commit_password(struct request *request)
{
    request_commit(request, build_password, request_done);
}

static void change_password(struct request *request)
{
    hash_then(request, commit_password);
}

static bool build_replacement(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    if (mnesia_get(cluster_db(request->node->cluster), TABLE_USERS, request_text(request, "username")))
        return amend(request, json_incref(hashed_password(request)), txn, error);
    return build_user(request, txn, error);
}

static void commit_replacement(struct request *request)
{
    request_commit(request, build_replacement, request_done);
}

/* As in RabbitMQ, a user who is given no password has none afterwards. */
static void put_user(struct request *request)
{
    if (request_argument(request, "password") && request_argument(request, "password_hash")) {
        request_refuse(request, FAULT_USAGE, "both_password_and_password_hash_are_provided");
        return;
    }
    json_t *fields =
        json_pack("{ss ss}", "password_hash", "", "hashing_algorithm", password_scheme_name(PASSWORD_SHA256));
    json_object_update(fields, request->order.arguments);
    json_object_del(fields, "username");
    request_hash_passwords(request, json_pack("[o]", fields), commit_replacement);
}

static bool delete_users(struct request *request, struct mnesia_txn *txn, UNUSED struct error *error)
{
    size_t index;
    json_t *name;
    json_array_foreach(request_argument(request, "users"), index, name) {
        if (value_is_name(name))
            mnesia_delete(txn, TABLE_USERS, slice_from(json_string_value(name)));
    }
    return true;
}

static bool clear_password(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    return amend(request, json_pack("{ss}", "password_hash", ""), txn, error);
}

static bool delete_user(struct request *request, struct mnesia_txn *txn, UNUSED struct error *error)
{
    mnesia_delete(txn, TABLE_USERS, request_text(request, "username"));
    return true;
}

static bool set_user_tags(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    json_t *tags = json_array(), *word;
    size_t index;
    json_array_foreach(request_argument(request, "tags"), index, word)
        value_add_words(tags, json_string_value(word));
    return amend(request, json_pack("{so}", "tags", tags), txn, error);
}

static json_t *present_limits(const struct request *request)
{
    json_t *user = user_find(cluster_db(request->node->cluster), request_text(request, "username"));
    json_t *limits = json_object();
    json_object_update(limits, json_object_get(user, "limits"));
    json_decref(user);
    return limits;
}

static bool set_user_limits(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    json_t *limits = present_limits(request);
    json_object_update(limits, request_argument(request, "definition"));
    return amend(request, json_pack("{so}", "limits", limits), txn, error);
}

static bool clear_user_limits(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    const char *which = request_string(request, "limit");
    bool all = strcmp(which, "all") == 0;
    if (!all && strcmp(which, "max-connections") != 0 && strcmp(which, "max-channels") != 0)
        return error_set(error, FAULT_USAGE, "<limit> must be max-connections, max-channels or all");
    json_t *limits = all ? json_object() : present_limits(request);
    json_object_del(limits, which);
    return amend(request, json_pack("{so}", "limits", limits), txn, error);
}

/* A new set of the users that have permissions in any virtual host. */
static json_t *permitted_users(const struct mnesia *db)
{
    json_t *names = json_object();
    size_t position = 0;
    for (const struct mnesia_record *record; (record = mnesia_next(db, TABLE_PERMISSIONS, &position));) {
        json_t *permission = document_read(record);
        json_object_set_new(names, (const char *)document_text(permission, "user").data, json_true());
        json_decref(permission);
    }
    return names;
}

/* With `limited`, only the users that have limits. */
static void answer_users(struct request *request, bool limited)
{
    const struct mnesia *db = cluster_db(request->node->cluster);
    struct slice only = request_text(request, "user");
    json_t *rows = json_array(), *left_out = request_flag(request, "without-permissions") ? permitted_users(db) : NULL;
    size_t position = 0;
    for (const struct mnesia_record *record; (record = mnesia_next(db, TABLE_USERS, &position));) {
        json_t *user = document_read(record);
        json_object_set_new(user, "user", text_to_json(record->key));
        if (user && !value_in_set(left_out, record->key) && (!only.size || slice_equal(only, record->key)) &&
            (!limited || json_object_size(json_object_get(user, "limits"))))
            json_array_append(rows, user);
        json_decref(user);
    }
    json_decref(left_out);
    request_answer_rows(request, rows);
}

static void list_users(struct request *request)
{
    answer_users(request, false);
}

static void list_user_limits(struct request *request)
{
    answer_users(request, true);
}

static void on_authenticated(struct login *login, const struct error *refusal)
{
    struct request *request = CONTAINER_OF(login, struct request, login);
    if (refusal)
        request_refuse(request, FAULT_DENIED, "failed to authenticate: %s", refusal->text);
    else
        request_done(request);
}

static void authenticate_user(struct request *request)
{
    struct credentials credentials = {request_text(request, "username"), request_text(request, "password"),
                                      .loopback = !request_flag(request, "remote")};
    request->login.done = on_authenticated;
    login_start(request->broker->logins, &credentials, &request->login);
}

const struct operation user_operations[] = {
    {"add_user",
     "Creates a user, who has no permissions yet",
     {REQUIRED("username", NAME), REQUIRED("password", PASSWORD), OPTION("pre-hashed-password", FLAG)},
     .run = add_user,
     .banner = "Adding user \"{username}\""},
    {"put_user",
     NULL,
     {REQUIRED("username", NAME), REQUIRED("tags", LIST), OPTION("password", TEXT), OPTION("password_hash", TEXT),
      OPTION("hashing_algorithm", NAME), OPTION("limits", OBJECT)},
     .run = put_user},
    {"delete_users", NULL, {REQUIRED("users", LIST)}, .build = delete_users},
    {"delete_user",
     "Deletes a user, and closes its connections on every node",
     {REQUIRED("username", USER)},
     .build = delete_user,
     .banner = "Deleting user \"{username}\""},
    {"change_password",
     "Changes a user's password",
     {REQUIRED("username", USER), REQUIRED("password", PASSWORD)},
     .run = change_password,
     .banner = "Changing password for user \"{username}\""},
    {"clear_password",
     "Removes a user's password, leaving only login by certificate",
     {REQUIRED("username", USER)},
     .build = clear_password,
     .banner = "Clearing password for user \"{username}\""},
    {"authenticate_user",
     "Checks a user's password, and with --remote that it may log in from another host",
     {REQUIRED("username", NAME), REQUIRED("password", PASSWORD), OPTION("remote", FLAG)},
     .run = authenticate_user,
     .banner = "Authenticating user \"{username}\"",
     .outcome = "Success"},
    {"set_user_tags",
     "Replaces a user's tags",
     {REQUIRED("username", USER), OPTIONAL("tags", LIST)},
     .build = set_user_tags,
     .banner = "Setting tags for user \"{username}\" to {tags}"},
    {"list_users",
     "Lists users and their tags",
     {OPTION("user", USER), OPTION("without-permissions", FLAG)},
     .run = list_users,
     .columns = "user tags",
     .banner = "Listing users"},
    {"set_user_limits",
     "Sets max-connections or max-channels for a user; a negative value means no limit",
     {REQUIRED("username", USER), REQUIRED("definition", OBJECT)},
     .build = set_user_limits,
     .banner = "Setting user limits to {definition} for user \"{username}\""},
    {"clear_user_limits",
     "Clears a user's max-connections, max-channels or all",
     {REQUIRED("username", USER), REQUIRED("limit", TEXT)},
     .build = clear_user_limits,
     .banner = "Clearing {limit} limit for user \"{username}\""},
    {"list_user_limits",
     "Lists the limits of one user, or of all",
     {OPTION("user", USER), GLOBAL},
     .run = list_user_limits,
     .columns = "user limits",
     .banner = "Listing user limits"},
    {0},
};
