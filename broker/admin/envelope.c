#include "broker/admin/envelope.h"

#include "broker/admin/packed.h"
#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/node/version.h"

enum { ENVELOPE_VERSION = 1 };

static void put(json_t *envelope, struct buf *out)
{
    packed_dump(envelope, out);
    json_decref(envelope);
}

void envelope_put_order(const struct admin_order *order, struct buf *out)
{
    put(json_pack("{si ss sO so sb}", "version", ENVELOPE_VERSION, "operation", order->operation->name, "arguments",
                  order->arguments, "timeout_ms", value_count(order->timeout_ms), "local", order->local),
        out);
}

void envelope_put_answer(const struct admin_answer *answer, struct buf *out)
{
    if (answer->error)
        put(json_pack("{si so}", "fault", answer->error->code, "error", text_to_json(slice_from(answer->error->text))),
            out);
    else
        put(json_pack("{sO* sO}", "result", answer->result, "warnings", answer->warnings), out);
}

json_t *envelope_read_order(struct slice body, struct admin_order *out, struct error *error)
{
    json_t *envelope = packed_load(body);
    /* Only an import expects packed rows. */
    if (!json_object_get(json_object_get(envelope, "arguments"), "file")) {
        json_decref(envelope);
        envelope = value_load(body);
    }
    const char *name = (const char *)document_text(envelope, "operation").data;
    json_int_t timeout_ms = json_integer_value(json_object_get(envelope, "timeout_ms"));
    *out = (struct admin_order){.arguments = json_object_get(envelope, "arguments"),
                                .timeout_ms = timeout_ms > 0 ? (uint64_t)timeout_ms : 0,
                                .local = json_is_true(json_object_get(envelope, "local"))};
    if (json_integer_value(json_object_get(envelope, "version")) == ENVELOPE_VERSION)
        out->operation = operation_find(name);
    if (!out->operation)
        error_set(error, FAULT_USAGE, "this node runs Warren " WARREN_VERSION ", which does not understand '%.100s'",
                  name);
    return envelope;
}

json_t *envelope_read_answer(struct slice body, struct admin_answer *out, struct error *room)
{
    json_t *envelope = value_load(body), *fault = json_object_get(envelope, "fault");
    *out = (struct admin_answer){room, json_object_get(envelope, "result"), json_object_get(envelope, "warnings")};
    if (fault)
        error_set(room, (int)json_integer_value(fault), "%s", (const char *)document_text(envelope, "error").data);
    else if (!value_is_texts(out->warnings))
        error_set(room, FAULT_UNAVAILABLE, "the node's answer is malformed");
    else
        out->error = NULL;
    return envelope;
}
