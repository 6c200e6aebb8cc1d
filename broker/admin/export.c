/* Exporting definitions. */
#include "broker/admin/definitions.h"
#include "broker/admin/packed.h"
#include "broker/admin/parameters.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"
#include "broker/admin/walk.h"
#include "broker/auth/document.h"
#include "broker/node/version.h"
#include "broker/store/tables.h"

#include <stdlib.h>

static json_t *documents(const struct mnesia *db, uint8_t table)
{
    json_t *rows = json_array();
    size_t position = 0;
    for (const struct mnesia_record *record; (record = mnesia_next(db, table, &position));)
        json_array_append_new(rows, document_read(record));
    return rows;
}

/* RabbitMQ reads a virtual host's default queue type only from its "metadata". */
static json_t *vhosts_of(const struct router *router)
{
    json_t *rows = json_array();
    size_t position = 0;
    for (const struct vhost *vhost; (vhost = vhost_next(router, &position));) {
        json_t *row = row_of_vhost(vhost);
        json_object_set_new(row, "metadata", row_to_vhost_metadata(row));
        json_array_append_new(rows, row);
    }
    return rows;
}

/* Takes the row. An export of one virtual host does not name it, so that it can be imported into another. */
static void add_row(const struct request *request, json_t *rows, json_t *row)
{
    json_t *only = request_argument(request, "vhost");
    if (!only || (json_equal(only, json_object_get(row, "vhost")) && json_object_del(row, "vhost") == 0))
        json_array_append_new(rows, packed_new(row, SLICE("")));
    json_decref(row);
}

static json_t *section(json_t *all, const char *name)
{
    json_object_set_new(all, name, json_array());
    return json_object_get(all, name);
}

static void export_rules(const struct request *request, json_t *all)
{
    json_t *parameters = section(all, "parameters"), *policies = section(all, "policies"), *row;
    json_t *rows = parameters_rows(request->broker, cluster_db(request->node->cluster));
    size_t at;
    json_array_foreach(rows, at, row)
        add_row(request, parameters, json_incref(row));
    json_decref(rows);
    at = 0;
    for (const struct policy_spec *policy; (policy = policy_next(request->broker->router, POLICY_USER, &at));)
        add_row(request, policies, row_of_policy(policy));
}

static void note_queue(struct buf *notes, const struct handle *queue)
{
    const struct queue_spec *spec = handle_spec(queue);
    buf_shortstr(notes, slice_from(handle_type(queue)->name));
    buf_shortstr(notes, spec->vhost);
    buf_shortstr(notes, spec->name);
    buf_longstr(notes, spec->arguments);
    buf_u8(notes, spec->durable);
    buf_u8(notes, spec->auto_delete);
}

/* A note starts with a queue's type, which is empty for a binding. */
static void export_noted(struct request *request, struct cursor *notes)
{
    struct slice type = cursor_shortstr(notes);
    if (!type.size) {
        struct binding_spec binding = walk_get_binding(notes);
        add_row(request, json_object_get(request->result, "bindings"), row_of_binding(&binding));
        return;
    }
    struct queue_spec spec = {.vhost = cursor_shortstr(notes)};
    spec.name = cursor_shortstr(notes);
    spec.arguments = cursor_longstr(notes);
    spec.durable = cursor_u8(notes);
    spec.auto_delete = cursor_u8(notes);
    json_t *row = row_of_queue(&spec);
    json_object_set_new(row, "type", text_to_json(type));
    add_row(request, json_object_get(request->result, "queues"), row);
}

/* Leaves out exclusive queues with their bindings, and the exchanges that every virtual host has. Queues and bindings,
 * which may be many, are only noted. */
static void export_topology(const struct request *request, json_t *all, struct buf *notes)
{
    const struct broker *broker = request->broker;
    section(all, "queues");
    json_t *exchanges = section(all, "exchanges");
    section(all, "bindings");
    size_t position = 0;
    for (const struct handle *queue; (queue = queues_next(broker->queues, &position));) {
        if (!handle_spec(queue)->owner)
            note_queue(notes, queue);
    }
    position = 0;
    for (const struct exchange *exchange; (exchange = exchange_next(broker->router, &position));) {
        const struct exchange_spec *spec = exchange_spec(exchange);
        if (!vhost_standard_type(spec->name))
            add_row(request, exchanges, row_of_exchange(spec));
    }
    position = 0;
    for (const struct binding_spec *spec; (spec = binding_next(broker->router, &position));) {
        const struct handle *queue =
            spec->to_exchange ? NULL : queues_find(broker->queues, spec->vhost, spec->destination);
        if (queue && handle_spec(queue)->owner)
            continue;
        buf_shortstr(notes, SLICE(""));
        walk_put_binding(notes, spec);
    }
}

static void export_definitions(struct request *request)
{
    const struct mnesia *db = cluster_db(request->node->cluster);
    const struct broker *broker = request->broker;
    json_t *all = json_pack("{ss ss}", "product_name", "Warren", "product_version", WARREN_VERSION);
    if (!request_argument(request, "vhost"))
        json_object_update_new(all,
                               json_pack("{so so so so so}", "users", documents(db, TABLE_USERS), "vhosts",
                                         vhosts_of(broker->router), "permissions", documents(db, TABLE_PERMISSIONS),
                                         "topic_permissions", documents(db, TABLE_TOPIC_PERMISSIONS),
                                         "global_parameters", parameters_global_rows(broker, db)));
    export_rules(request, all);
    export_topology(request, all, walk_begin(request));
    request->result = all;
    walk_read(request, export_noted, request_done);
}

static int compare_lines(const void *a, const void *b)
{
    return slice_compare(buf_slice(a), buf_slice(b));
}

static void print_items(const json_t *items, struct buf *out)
{
    size_t count = json_array_size(items);
    struct buf *lines = xcalloc(count, sizeof *lines);
    for (size_t i = 0; i < count; i++)
        value_dump(json_array_get(items, i), &lines[i]);
    qsort(lines, count, sizeof *lines, compare_lines);
    for (size_t i = 0; i < count; i++) {
        buf_printf(out, "%s\n    %.*s", i ? "," : "[", SLICE_ARGS(buf_slice(&lines[i])));
        buf_deinit(&lines[i]);
    }
    buf_printf(out, "\n  ]");
    free(lines);
}

/* One item a line and sorted, so that two exports can be compared with diff. */
static void print_definitions(const json_t *all, struct buf *out)
{
    const char *name, *before = "{";
    json_t *value;
    json_object_foreach((json_t *)all, name, value) {
        buf_printf(out, "%s\n  \"%s\": ", before, name);
        (json_array_size(value) ? print_items : value_dump)(value, out);
        before = ",";
    }
    buf_printf(out, "\n}\n");
}

static bool form_valid(struct request *request)
{
    struct error error;
    if (request_argument(request, "format") && strcmp(request_string(request, "format"), "json") != 0)
        request_refuse(request, FAULT_USAGE, "the only format is json");
    else if (request_argument(request, "vhost") && !request_find_vhost(request, request_text(request, "vhost"), &error))
        request_fail(request, &error);
    else
        return true;
    return false;
}

static void run_export(struct request *request)
{
    if (form_valid(request))
        export_definitions(request);
}

static void run_import(struct request *request)
{
    if (form_valid(request))
        definitions_import(request, json_incref(request_argument(request, "file")), IMPORT_PLAIN);
}

/* Without a virtual host they cover all, so it is not of the type that stands for "/" when it is left out. */
#define FORM OPTION("vhost", NAME), OPTION("format", NAME)

const struct operation definition_operations[] = {
    {"export_definitions",
     "Writes users, virtual hosts, policies, queues, exchanges and bindings to a JSON file, or prints them",
     {FORM, OPTIONAL("output", TEXT)},
     .run = run_export,
     .print = print_definitions},
    {"import_definitions",
     "Adds the definitions in such a file or a folder of them, Warren's or RabbitMQ's, unless any is invalid",
     {FORM, OPTION("skip-dangling-bindings", FLAG), REQUIRED("file", FILE)},
     .pace = PACE_LONG,
     .run = run_import,
     .banner = "Importing definitions"},
    {0},
};
