#include "broker/bridge/federation.h"

#include "broker/amqp/table_json.h"
#include "broker/bridge/terms.h"

struct slice federation_source(const struct bridge_plan *plan)
{
    return terms_text(plan->definition, plan->kind->type, plan->name);
}

void federation_receive(const struct bridge *bridge, struct passage *passage)
{
    table_put_text(&passage->stop, SLICE("uri"), buf_slice(&bridge->source->uri));
    table_put_text(&passage->stop, slice_from(bridge->plan.kind->type), federation_source(&bridge->plan));
    table_put_bool(&passage->stop, SLICE("redelivered"), passage->redelivered);
    if (!json_is_true(terms_value(bridge->plan.definition, "trust-user-id")))
        passage->properties.present &= (uint16_t)~PROPERTY_USER_ID;
}

void federation_describe(const struct bridge *bridge, json_t *row)
{
    const struct bridge_plan *plan = &bridge->plan;
    const char *status = bridge->phase == BRIDGE_MOVING  ? "running"
                         : bridge->phase > BRIDGE_MOVING ? "shutdown"
                         : bridge->failure.text[0]       ? "error"
                                                         : "starting";
    json_object_update_new(row,
                           json_pack("{so so so ss so*}", plan->kind->type, text_to_json(plan->name),
                                     plan->kind == &federated_queue_kind ? "upstream_queue" : "upstream_exchange",
                                     text_to_json(federation_source(plan)), "upstream", text_to_json(plan->upstream),
                                     "status", status, "uri", bridge_shown_uri(bridge, false)));
    if (bridge->failure.text[0])
        json_object_set_new(row, "error", text_to_json(slice_from(bridge->failure.text)));
}
