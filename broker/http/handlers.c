#include "broker/http/handlers.h"

#include "broker/admin/packed.h"
#include "broker/admin/rows.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/http/forms.h"
#include "broker/http/gate.h"
#include "broker/http/roles.h"
#include "broker/http/things.h"
#include "broker/queue/handle.h"

enum { MAX_REASON_BYTES = 80 /* As UTF-8 it may be three times as long, and must still be a short string. */ };

static void copy_field(struct api_call *call, const char *from, const char *to)
{
    json_object_set(call->fields, to, json_object_get(call->fields, from));
}

static void no_content(struct api_call *call)
{
    api_conclude(call, STATUS_NO_CONTENT);
}

void serve_overview(struct api_call *call)
{
    json_object_del(call->fields, "vhosts");
    if (!roles_monitor(call->user))
        api_set(call, "vhosts", roles_vhosts(call));
    api_perform(call);
}

void serve_cluster_name(struct api_call *call)
{
    api_answer(call, json_pack("{so}", "name", text_to_json(slice_from(call->api->node->broker->cluster_name))));
}

void serve_nothing_listed(struct api_call *call)
{
    api_answer(call, json_array());
}

/* A node alone has the only copy of everything, and must still be allowed to stop. */
void serve_copies_check(struct api_call *call)
{
    if (cluster_size(call->api->node->cluster) == 1)
        api_answer(call, json_pack("{ss ss}", "status", "ok", "reason", "single node cluster"));
    else
        api_perform(call);
}

void serve_export(struct api_call *call)
{
    struct slice name = api_field(call, "download");
    if (json_object_get(call->variables, "vhost") && !thing_vhost(call)) {
        api_refuse(call, STATUS_BAD_REQUEST, "vhost_not_found");
        return;
    }
    if (name.size) {
        struct buf disposition = {0};
        buf_printf(&disposition, "attachment; filename=");
        form_quote(name, &disposition);
        buf_u8(&disposition, '\0');
        http_set_header(call->http, "Content-Disposition", (const char *)disposition.data);
        buf_deinit(&disposition);
    }
    json_object_del(call->fields, "output");
    api_perform(call);
}

/* Takes an array of objects with `vhost` and `name`. */
static void describe_only(struct api_call *call, json_t *queues)
{
    api_set(call, "only", json_pack("{so}", "queues", queues));
    api_perform(call);
}

static void describe_page(struct api_call *call)
{
    describe_only(call, value_load(buf_slice(&call->text)));
}

void serve_queue_list(struct api_call *call)
{
    if (listing_scout(call->listing))
        api_list(call, describe_page);
    else
        api_perform(call);
}

/* Makes the result of list_consumers the `consumer_details` of the row to come: all of it, or one channel's. */
static void note_consumers(struct api_call *call, const json_t *channel)
{
    json_t *details = json_array();
    for (size_t i = 0; i < json_array_size(call->result); i++) {
        json_t *row = packed_open(json_array_get(call->result, i));
        consumer_form.shape(row);
        if (!channel || json_equal(json_object_get(json_object_get(row, "channel_details"), "name"), channel))
            json_array_append(details, row);
        json_decref(row);
    }
    call->extra = json_pack("{so}", "consumer_details", details);
}

static void describe_queue(struct api_call *call)
{
    note_consumers(call, NULL);
    describe_only(call, json_pack("[{sO sO}]", "vhost", json_object_get(call->fields, "vhost"), "name",
                                  json_object_get(call->fields, "queue")));
}

void serve_queue_details(struct api_call *call)
{
    if (listing_needs(call->listing, "consumer_details"))
        api_run(call, "list_consumers", describe_queue);
    else
        describe_queue(call);
}

void serve_queue_purge(struct api_call *call)
{
    struct slice vhost = api_field(call, "vhost"), name = api_field(call, "queue");
    if (handle_spec(queues_find(call->api->node->broker->queues, vhost, name))->owner)
        api_refuse(call, STATUS_BAD_REQUEST, "cannot obtain exclusive access to locked queue '%.*s' in vhost '%.*s'",
                   SLICE_ARGS(name), SLICE_ARGS(vhost));
    else
        api_perform(call);
}

void serve_queue_action(struct api_call *call)
{
    static const struct {
        const char *action, *operation;
    } actions[] = {{"sync", "sync_queue"},
                   {"cancel_sync", "cancel_sync_queue"},
                   {"move", "move_queue"},
                   {"promote", "promote_slave"}};
    copy_field(call, "node", "member");
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (slice_equal(api_field(call, "action"), slice_from(actions[i].action))) {
            api_run(call, actions[i].operation, no_content);
            return;
        }
    }
    api_refuse(call, STATUS_BAD_REQUEST, "<action> must be sync, cancel_sync, move or promote");
}

/* Clients differ on whether they quote a properties_key once more for the path, so it is brought to one form. */
void serve_binding(struct api_call *call)
{
    const char *key = (const char *)api_field(call, "properties_key").data;
    size_t length = strcspn(key, "~");
    json_t *routing_key = http_decode(slice_of(key, length), true);
    api_set(call, "routing_key", routing_key ? routing_key : json_stringn(key, length));
    api_set(call, "digest", json_string(key + length + (key[length] == '~')));
    json_object_set_new(call->variables, "properties_key",
                        form_properties_key(api_field(call, "routing_key"), api_field(call, "digest")));
    api_perform(call);
}

static void locate_binding(struct api_call *call)
{
    json_t *key = form_properties_key(api_field(call, "routing_key"), document_text(call->result, "digest"));
    struct buf location = {0};
    form_quote(api_field(call, "destination"), &location);
    buf_u8(&location, '/');
    form_quote(slice_from(json_string_value(key)), &location);
    buf_u8(&location, '\0');
    http_set_header(call->http, "Location", (const char *)location.data);
    buf_deinit(&location);
    json_decref(key);
    api_conclude(call, STATUS_CREATED);
}

void serve_new_binding(struct api_call *call)
{
    api_run(call, call->route->operation, locate_binding);
}

static void explain_closing(struct api_call *call)
{
    const char *reason = http_header(call->http, "X-Reason");
    api_set(call, "explanation",
            reason && *reason ? text_to_json(slice_of(reason, strnlen(reason, MAX_REASON_BYTES)))
                              : json_string("Closed via management plugin"));
}

/* Anyone may see and close what is their own. */
static void perform_for(struct api_call *call, struct slice owner)
{
    bool closing = strcmp(call->http->method, "DELETE") == 0;
    explain_closing(call);
    if (slice_equal(owner, api_field(call, "as")) || (closing ? roles_administer : roles_monitor)(call->user))
        api_perform(call);
    else
        gate_refuse(call, ROLES_NOT_YOURS);
}

static void perform_for_connection(struct api_call *call)
{
    json_t *connection = packed_open(json_array_get(call->result, 0));
    if (connection)
        perform_for(call, document_text(connection, "user"));
    else
        api_not_found(call);
    json_decref(connection);
}

void serve_connection(struct api_call *call)
{
    api_run(call, "list_connections", perform_for_connection);
}

void serve_own(struct api_call *call)
{
    copy_field(call, "user", "username");
    perform_for(call, api_field(call, "user"));
}

static void describe_channel(struct api_call *call)
{
    note_consumers(call, json_object_get(call->variables, "name"));
    api_perform(call);
}

/* A channel's name is its connection's, and then " (NUMBER)". */
void serve_channel_details(struct api_call *call)
{
    const char *name = (const char *)api_field(call, "name").data, *space = strrchr(name, ' ');
    api_set(call, "connection", json_stringn(name, space && space > name ? (size_t)(space - name) : strlen(name)));
    api_run(call, "list_consumers", describe_channel);
}

void serve_vhost(struct api_call *call)
{
    json_t *tags = json_object_get(call->fields, "tags"), *tag;
    if (value_is_texts(tags)) {
        struct buf joined = {0};
        size_t index;
        json_array_foreach(tags, index, tag)
            buf_printf(&joined, "%s,", json_string_value(tag));
        api_set(call, "tags", text_to_json(buf_slice(&joined)));
        buf_deinit(&joined);
    }
    copy_field(call, "defaultqueuetype", "default-queue-type");
    copy_field(call, "default_queue_type", "default-queue-type");
    copy_field(call, "vhost", "name");
    json_object_set(call->variables, "name", json_object_get(call->fields, "vhost"));
    api_perform(call);
}

void serve_vhost_deletion(struct api_call *call)
{
    const struct vhost *vhost = vhost_find(call->api->node->broker->router, api_field(call, "vhost"));
    if (json_is_true(json_object_get(vhost->metadata, ROW_PROTECTED)))
        api_fail(call, STATUS_PRECONDITION_FAILED, "precondition_failed",
                 "the virtual host is protected from deletion");
    else
        serve_vhost(call);
}

void serve_user_limit(struct api_call *call)
{
    api_set(call, "definition",
            json_pack("{sO?}", (const char *)api_field(call, "limit").data, json_object_get(call->fields, "value")));
    api_perform(call);
}

void serve_vhost_limit(struct api_call *call)
{
    const json_t *value = json_object_get(call->fields, "value");
    if (strcmp(call->http->method, "DELETE") == 0) {
        json_object_del(call->fields, "value");
    } else if (!value || json_is_null(value)) {
        api_refuse(call, STATUS_BAD_REQUEST, "<value> is missing");
        return;
    }
    api_perform(call);
}

/* Operator policies and limits are parameters too, and those are an administrator's. */
void serve_parameter(struct api_call *call)
{
    struct slice component = api_field(call, "component");
    if ((slice_equal(component, SLICE("operator_policy")) || slice_equal(component, SLICE("vhost-limits"))) &&
        !roles_administer(call->user))
        gate_refuse(call, "Not administrator user");
    else
        api_perform(call);
}
