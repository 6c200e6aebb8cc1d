/* A cluster's first definitions, and those that a node loads at each start. */
#include "broker/admin/definition_files.h"
#include "broker/admin/definitions.h"
#include "broker/admin/packed.h"
#include "broker/node/parameters.h"
#include "broker/store/tables.h"

#include <inttypes.h>
#include <xxhash.h>

#define LOADED_DIGEST "loaded_definitions_digest"

bool definitions_load(const struct settings *settings, json_t **out, struct error *error)
{
    static const char *const keys[] = {"load_definitions", "definitions.local.path", "management.load_definitions"};
    const char *path = NULL;
    for (size_t i = 0; !path && i < COUNT_OF(keys); i++)
        path = settings_text(settings, keys[i]);
    *out = path ? definition_files_read(path, error) : NULL;
    return !path || *out;
}

bool definitions_provisioned(const struct request *request)
{
    return mnesia_get(cluster_db(request->node->cluster), TABLE_PARAMETERS, DEFINITIONS_PROVISIONED);
}

static json_t *default_definitions(const struct settings *settings)
{
    const char *user = settings_text(settings, "default_user"), *vhost = settings_text(settings, "default_vhost");
    json_t *tags = json_array();
    struct setting tag;
    if (!settings_given(settings, "default_user_tags.administrator"))
        json_array_append_new(tags, json_string("administrator"));
    for (size_t at = 0; settings_next(settings, "default_user_tags.", &at, &tag);) {
        if (strcmp(tag.value, "true") == 0)
            json_array_append_new(tags, json_string(tag.suffix));
    }
    return json_pack("{s[{ss}] s[{ss ss so}] s[{ss ss ss ss ss}]}", "vhosts", "name", vhost, "users", "name", user,
                     "password", settings_text(settings, "default_pass"), "tags", tags, "permissions", "user", user,
                     "vhost", vhost, "configure", settings_text(settings, "default_permissions.configure"), "write",
                     settings_text(settings, "default_permissions.write"), "read",
                     settings_text(settings, "default_permissions.read"));
}

/* The digest is a global parameter, which the import writes last. So an import that was cut short is not skipped. */
static void load_if_changed(struct request *request, json_t *file)
{
    struct buf text = {0};
    packed_dump(file, &text);
    json_t *digest = json_pack("{ss so}", "name", LOADED_DIGEST, "value",
                               json_sprintf("%016" PRIx64, (uint64_t)XXH3_64bits(text.data, text.size)));
    buf_deinit(&text);
    json_t *last =
        parameter_find(cluster_db(request->node->cluster), (struct parameter_id){.name = SLICE(LOADED_DIGEST)});
    if (json_equal(digest, last)) {
        request_done(request);
    } else {
        json_t *definitions = json_deep_copy(file);
        if (json_is_object(file) && !json_object_get(file, "global_parameters"))
            json_object_set_new(definitions, "global_parameters", json_array());
        json_array_append(json_object_get(definitions, "global_parameters"), digest);
        definitions_import(request, definitions, IMPORT_FIRST);
    }
    json_decref(last);
    json_decref(digest);
}

static void provision(struct request *request)
{
    const struct settings *settings = request->node->settings;
    json_t *file = request->admin->definitions;
    bool alone = !cluster_session(request->node->cluster), provisioned = definitions_provisioned(request);
    if (file && alone && provisioned)
        request_warn(request, "load_definitions is skipped this time, because the cluster has no majority");
    if (provisioned && (!file || alone))
        request_done(request);
    else if (!file)
        definitions_import(request, default_definitions(settings), IMPORT_DEFAULTS);
    else if (settings_is(settings, "definitions.skip_if_unchanged", "true"))
        load_if_changed(request, file);
    else
        definitions_import(request, json_incref(file), IMPORT_FIRST);
}

const struct operation provision_operation = {"provision", .needs = NEEDS_BROKER, .run = provision};

void definitions_describe_added(const struct mnesia *db, struct buf *out)
{
    static const struct {
        uint8_t table;
        const char *one, *many;
    } kinds[] = {
        {TABLE_QUEUES, "queue", "queues"},
        {TABLE_VHOSTS, "virtual host", "virtual hosts"},
        {TABLE_EXCHANGES, "exchange", "exchanges"},
        {TABLE_BINDINGS, "binding", "bindings"},
        {TABLE_POLICIES, "policy", "policies"},
        {TABLE_OPERATOR_POLICIES, "operator policy", "operator policies"},
        {TABLE_USERS, "user", "users"},
        {TABLE_PERMISSIONS, "permission", "permissions"},
        {TABLE_TOPIC_PERMISSIONS, "topic permission", "topic permissions"},
    };
    const struct mnesia_record *mark = mnesia_get(db, TABLE_PARAMETERS, DEFINITIONS_PROVISIONED), *record;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        size_t added = 0, position = 0;
        while ((record = mnesia_next(db, kinds[i].table, &position)))
            added += !mark || record->version > mark->version || kinds[i].table == TABLE_QUEUES;
        if (added)
            buf_printf(out, "%s%zu %s", out->size ? ", " : "", added, added == 1 ? kinds[i].one : kinds[i].many);
    }
}
