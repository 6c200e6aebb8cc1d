/* Operations on permissions and topic permissions. */
#include "broker/admin/request.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/auth/users.h"
#include "broker/routing/vhost.h"
#include "broker/store/tables.h"

static uint8_t table_of(const struct request *request)
{
    return strstr(request->order.operation->name, "topic") ? TABLE_TOPIC_PERMISSIONS : TABLE_PERMISSIONS;
}

/* The arguments are named as the document's fields are. */
static bool grant(struct request *request, struct slice vhost, struct mnesia_txn *txn, struct error *error)
{
    json_t *document = json_copy(request->order.arguments);
    json_object_set_new(document, "vhost", text_to_json(vhost));
    bool ok = request_find_user(request, request_text(request, "user"), error) &&
              request_find_vhost(request, vhost, error) && permission_put(txn, table_of(request), document, error);
    json_decref(document);
    return ok;
}

static bool set_permissions(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    return grant(request, request_text(request, "vhost"), txn, error);
}

static bool set_permissions_globally(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    size_t position = 0;
    for (const struct vhost *vhost; (vhost = vhost_next(request->broker->router, &position));) {
        if (!grant(request, vhost->name, txn, error))
            return false;
    }
    return true;
}

/* Yields, as new references, the documents that agree with whichever of these arguments are given. */
static json_t *next_match(const struct request *request, size_t *position, struct slice *key)
{
    static const char *const fields[] = {"vhost", "user", "exchange"};
    const struct mnesia *db = cluster_db(request->node->cluster);
    for (const struct mnesia_record *record; (record = mnesia_next(db, table_of(request), position));) {
        json_t *document = document_read(record);
        bool matches = document;
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            json_t *wanted = request_argument(request, fields[i]);
            matches = matches && (!wanted || json_equal(wanted, json_object_get(document, fields[i])));
        }
        *key = record->key;
        if (matches)
            return document;
        json_decref(document);
    }
    return NULL;
}

static bool clear_permissions(struct request *request, struct mnesia_txn *txn, UNUSED struct error *error)
{
    size_t position = 0;
    struct slice key;
    for (json_t *document; (document = next_match(request, &position, &key)); json_decref(document))
        mnesia_delete(txn, table_of(request), key);
    return true;
}

static void list_permissions(struct request *request)
{
    json_t *rows = json_array();
    size_t position = 0;
    struct slice key;
    for (json_t *document; (document = next_match(request, &position, &key));)
        json_array_append_new(rows, document);
    request_answer_rows(request, rows);
}

#define PATTERNS REQUIRED("write", TEXT), REQUIRED("read", TEXT)

const struct operation permission_operations[] = {
    {"set_permissions",
     "Lets a user into a virtual host, with patterns for the names that it may configure, write and read",
     {IN_VHOST, REQUIRED("user", USER), REQUIRED("configure", TEXT), PATTERNS},
     .build = set_permissions,
     .banner = "Setting permissions for user \"{user}\" in vhost \"{vhost}\""},
    {"set_permissions_globally",
     "Does so in every virtual host that exists",
     {REQUIRED("user", USER), REQUIRED("configure", TEXT), PATTERNS},
     .build = set_permissions_globally,
     .banner = "Setting permissions for user \"{user}\" in all virtual hosts"},
    {"clear_permissions",
     "Takes away a user's access to a virtual host",
     {IN_VHOST, REQUIRED("user", USER)},
     .build = clear_permissions,
     .banner = "Clearing permissions for user \"{user}\" in vhost \"{vhost}\""},
    {"list_permissions",
     "Lists the permissions in a virtual host",
     {IN_VHOST, GLOBAL},
     .run = list_permissions,
     .columns = "user configure write read",
     .banner = "Listing permissions for vhost \"{vhost}\""},
    {"list_user_permissions",
     "Lists a user's permissions",
     {REQUIRED("user", USER)},
     .run = list_permissions,
     .columns = "vhost configure write read",
     .banner = "Listing permissions for user \"{user}\""},
    {"set_topic_permissions",
     "Limits the routing keys that a user may publish and bind with on a topic exchange",
     {IN_VHOST, REQUIRED("user", USER), REQUIRED("exchange", NAME), PATTERNS},
     .build = set_permissions,
     .banner = "Setting topic permissions on \"{exchange}\" for user \"{user}\" in vhost \"{vhost}\""},
    {"clear_topic_permissions",
     "Lifts those limits on one exchange, or on all",
     {IN_VHOST, REQUIRED("user", USER), OPTIONAL("exchange", NAME)},
     .build = clear_permissions,
     .banner = "Clearing topic permissions for user \"{user}\" in vhost \"{vhost}\""},
    {"list_topic_permissions",
     "Lists the topic permissions in a virtual host",
     {IN_VHOST, GLOBAL},
     .run = list_permissions,
     .columns = "user exchange write read",
     .banner = "Listing topic permissions for vhost \"{vhost}\""},
    {"list_user_topic_permissions",
     "Lists a user's topic permissions",
     {REQUIRED("user", USER)},
     .run = list_permissions,
     .columns = "vhost exchange write read",
     .banner = "Listing topic permissions for user \"{user}\""},
    {0},
};
