#include "broker/node/parameters.h"

#include "broker/amqp/table_json.h"
#include "broker/auth/document.h"
#include "broker/store/tables.h"
#include "cluster/lifecycle.h"

static struct buf key_of(struct parameter_id id)
{
    struct buf key = {0};
    buf_shortstr(&key, id.vhost);
    buf_shortstr(&key, id.component);
    buf_put(&key, id.name);
    return key;
}

json_t *parameter_find(const struct mnesia *db, struct parameter_id id)
{
    struct buf key = key_of(id);
    json_t *document = document_read(mnesia_get(db, TABLE_PARAMETERS, buf_slice(&key)));
    buf_deinit(&key);
    return document;
}

json_t *parameters_list(const struct mnesia *db, bool global)
{
    json_t *documents = json_array();
    size_t position = 0;
    for (const struct mnesia_record *record; (record = mnesia_next(db, TABLE_PARAMETERS, &position));) {
        json_t *document = document_read(record);
        if (document && global == !json_object_get(document, "vhost"))
            json_array_append(documents, document);
        json_decref(document);
    }
    return documents;
}

static bool parameter_valid(struct parameter_id id, const json_t *value, struct error *error)
{
    if (!id.name.size || (id.vhost.size && !id.component.size))
        return error_set(error, 0, "a parameter needs a name%s", id.vhost.size ? " and a component" : "");
    if (!value)
        return error_set(error, 0, "a parameter needs a value");
    return id.vhost.size || !slice_equal(id.name, SLICE(PARAMETER_CLUSTER_NAME)) ||
           (json_string_length(value) && json_string_length(value) < CLUSTER_NAME_BYTES) ||
           error_set(error, 0, "a cluster's name must be text of 1 to %d bytes", CLUSTER_NAME_BYTES - 1);
}

bool parameter_put(struct mnesia_txn *txn, struct parameter_id id, json_t *value, struct error *error)
{
    if (!parameter_valid(id, value, error) || !document_shallow(value, error))
        return false;
    struct mnesia_ties ties = {0};
    json_t *document = json_pack("{so sO}", "name", text_to_json(id.name), "value", value);
    if (id.vhost.size) {
        ties.parents[0] = (struct mnesia_ref){TABLE_VHOSTS, id.vhost};
        json_object_set_new(document, "vhost", text_to_json(id.vhost));
        json_object_set_new(document, "component", text_to_json(id.component));
    }
    struct buf key = key_of(id);
    document_put(txn, TABLE_PARAMETERS, buf_slice(&key), document, &ties);
    buf_deinit(&key);
    json_decref(document);
    return true;
}

void parameter_delete(struct mnesia_txn *txn, struct parameter_id id)
{
    struct buf key = key_of(id);
    mnesia_delete(txn, TABLE_PARAMETERS, buf_slice(&key));
    buf_deinit(&key);
}

void parameter_guard(struct mnesia_txn *txn, struct parameter_id id, uint64_t version)
{
    struct buf key = key_of(id);
    mnesia_guard_version(txn, TABLE_PARAMETERS, buf_slice(&key), version);
    buf_deinit(&key);
}
