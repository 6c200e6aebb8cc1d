#include "broker/http/forms.h"

#include "broker/admin/rows.h"
#include "broker/amqp/table_json.h"
#include "broker/auth/document.h"

#include <ctype.h>

static void rename_field(json_t *row, const char *from, const char *to)
{
    json_object_set(row, to, json_object_get(row, from));
    json_object_del(row, from);
}

static void drop_nulls(json_t *row)
{
    const char *field;
    json_t *value;
    void *next;
    json_object_foreach_safe(row, next, field, value)
    {
        if (json_is_null(value))
            json_object_del(row, field);
    }
}

static void null_if_empty(json_t *row, const char *field)
{
    if (json_object_get(row, field) && !document_text(row, field).size)
        json_object_set_new(row, field, json_null());
}

static void shape_queue(json_t *row)
{
    drop_nulls(row);
    null_if_empty(row, "policy");
    null_if_empty(row, "operator_policy");
    if (slice_equal(document_text(row, "type"), SLICE("classic"))) {
        json_object_del(row, "leader");
        json_object_del(row, "members");
        json_object_del(row, "online");
    }
}

static void shape_exchange(json_t *row)
{
    null_if_empty(row, "policy");
    drop_nulls(row);
}

static void quote(struct slice text, bool in_key, struct buf *out)
{
    for (size_t i = 0; i < text.size; i++) {
        uint8_t c = text.data[i];
        if (isalnum(c) || c == '.' || c == '-' || c == '_' || (c == '~' && !in_key))
            buf_u8(out, c);
        else if (c == ' ' && in_key)
            buf_u8(out, '+');
        else
            buf_printf(out, "%%%02X", c);
    }
}

void form_quote(struct slice text, struct buf *out)
{
    quote(text, false, out);
}

json_t *form_properties_key(struct slice routing_key, struct slice digest)
{
    struct buf key = {0};
    quote(routing_key, true, &key);
    if (digest.size || !routing_key.size)
        buf_printf(&key, "~%.*s", SLICE_ARGS(digest));
    json_t *text = text_to_json(buf_slice(&key));
    buf_deinit(&key);
    return text;
}

static void shape_binding(json_t *row)
{
    rename_field(row, "source_name", "source");
    rename_field(row, "destination_name", "destination");
    rename_field(row, "destination_kind", "destination_type");
    json_object_set_new(row, "properties_key",
                        form_properties_key(document_text(row, "routing_key"), document_text(row, "digest")));
    json_object_del(row, "source_kind");
    json_object_del(row, "digest");
}

static void shape_connection(json_t *row)
{
    static const char *const optional[] = {"ssl_protocol", "ssl_cipher", "peer_cert_subject", "peer_cert_issuer"};
    for (size_t i = 0; i < COUNT_OF(optional); i++)
        null_if_empty(row, optional[i]);
    json_object_set_new(row, "type", json_string("network"));
    json_object_set(row, "user_provided_name",
                    json_object_get(json_object_get(row, "client_properties"), "connection_name"));
}

static void shape_consumer(json_t *row)
{
    json_object_set_new(
        row, "queue",
        json_pack("{sO sO}", "name", json_object_get(row, "queue_name"), "vhost", json_object_get(row, "vhost")));
    json_object_set(row, "user", json_object_get(json_object_get(row, "channel_details"), "user"));
    json_object_del(row, "queue_name");
    json_object_del(row, "channel_pid");
    drop_nulls(row);
}

static void shape_vhost(json_t *row)
{
    json_object_set_new(row, "metadata", row_to_vhost_metadata(row));
}

static void shape_user(json_t *row)
{
    json_object_del(row, "user");
}

/* A user's row comes whole, and its password's hash is none of the caller's business. */
static void shape_limits(json_t *row)
{
    json_t *kept = json_pack("{sO* sO* sO}", "vhost", json_object_get(row, "vhost"), "user",
                             json_object_get(row, "user"), "value", json_object_get(row, "limits"));
    json_object_clear(row);
    json_object_update_new(row, kept);
}

const struct row_form plain_form = {0};
const struct row_form queue_form = {
    shape_queue, "pid slave_pids mirror_pids synchronised_slave_pids synchronised_mirror_pids", .essential = "type"};
const struct row_form exchange_form = {shape_exchange, .essential = "name"};
const struct row_form binding_form = {.shape = shape_binding};
const struct row_form connection_form = {shape_connection, "pid", .essential = "user client_properties"};
const struct row_form channel_form = {drop_nulls, "pid connection", .essential = "user"};
const struct row_form consumer_form = {.shape = shape_consumer};
const struct row_form vhost_form = {shape_vhost, .vhost_field = "name", .essential = "name"};
const struct row_form user_form = {.shape = shape_user};
const struct row_form limits_form = {.shape = shape_limits};
