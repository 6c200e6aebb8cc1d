#include "broker/bridge/plans.h"

#include "broker/auth/document.h"
#include "broker/bridge/federation.h"
#include "broker/bridge/terms.h"
#include "broker/node/parameters.h"
#include "broker/routing/exchange.h"
#include "broker/routing/policy.h"
#include "broker/store/tables.h"

#include <inttypes.h>
#include <xxhash.h>

struct survey {
    const struct bridges_options *options;
    plan_visitor *visit;
    void *owner;
    json_t *upstreams, *sets; /* By virtual host, then by name. */
};

static uint64_t digest_of(const struct bridge_plan *plan)
{
    struct buf parts = {0};
    buf_longstr(&parts, slice_from(plan->kind->type));
    buf_longstr(&parts, plan->vhost);
    buf_longstr(&parts, plan->name);
    buf_longstr(&parts, plan->upstream);
    if (plan->kind != &shovel_kind) {
        buf_longstr(&parts, federation_source(plan));
    } else if (!terms_value(plan->definition, "src-queue")) {
        buf_longstr(&parts, terms_text(plan->definition, "src-exchange", SLICE("")));
        buf_longstr(&parts, terms_text(plan->definition, "src-exchange-key", SLICE("")));
    }
    uint64_t digest = XXH3_64bits(parts.data, parts.size);
    buf_deinit(&parts);
    return digest;
}

/* The member that scores highest, so that one member's coming or going moves only its own share. */
static uint64_t pick_node(const struct cluster *cluster, uint64_t digest)
{
    uint64_t picked = 0, highest = 0;
    for (size_t i = 0; i < cluster_size(cluster); i++) {
        const struct member *member = cluster_member_at(cluster, i);
        uint64_t id = htole64(member->id), score = XXH3_64bits_withSeed(&id, sizeof id, digest);
        if (member->session && member->duty == DUTY_FULL && score >= highest) {
            picked = member->id;
            highest = score;
        }
    }
    return picked;
}

static void offer(const struct survey *survey, struct bridge_plan plan, const char *component,
                  const struct handle *queue)
{
    struct error error;
    if (!plan.defect && !terms_valid(slice_from(component), plan.definition, &error))
        plan.defect = error.text;
    uint64_t digest = digest_of(&plan);
    snprintf(plan.id, sizeof plan.id, "%016" PRIx64, digest);
    struct handle_placement placement;
    if (queue)
        handle_placement(queue, &placement);
    uint64_t node = !queue              ? pick_node(survey->options->cluster, digest)
                    : placement.running ? placement.copies[0].node
                                        : 0;
    survey->visit(survey->owner, &plan, node);
}

static json_t *named(const json_t *object, struct slice name)
{
    return json_object_getn(object, name.size ? (const char *)name.data : "", name.size);
}

/* `item` names an upstream, and may override its keys. One that does not exist makes no link, as in RabbitMQ. */
static void offer_link(const struct survey *survey, struct bridge_plan plan, const struct handle *queue,
                       struct slice upstream, json_t *item)
{
    plan.upstream = upstream;
    plan.definition = json_copy(named(named(survey->upstreams, plan.vhost), upstream));
    if (!plan.definition)
        return;
    json_object_update(plan.definition, item);
    json_object_del(plan.definition, "upstream");
    offer(survey, plan, COMPONENT_UPSTREAM, queue);
    json_decref(plan.definition);
}

static void offer_links(const struct survey *survey, struct bridge_plan plan, const struct handle *queue,
                        const struct policy_spec *policy)
{
    const json_t *definition = policy ? policy->definition : NULL;
    struct slice set = terms_text(definition, "federation-upstream-set", SLICE(""));
    const char *name;
    json_t *item;
    size_t index;
    if (terms_value(definition, "federation-upstream")) {
        offer_link(survey, plan, queue, terms_text(definition, "federation-upstream", SLICE("")), NULL);
    } else if (slice_equal(set, SLICE("all"))) {
        json_object_foreach(named(survey->upstreams, plan.vhost), name, item)
            offer_link(survey, plan, queue, slice_from(name), NULL);
    } else if (set.size) {
        const json_t *items = named(named(survey->sets, plan.vhost), set);
        json_array_foreach(items, index, item)
            offer_link(survey, plan, queue, terms_text(item, "upstream", SLICE("")), item);
    }
}

static void survey_exchanges(const struct survey *survey)
{
    const struct router *router = survey->options->router;
    size_t at = 0;
    for (const struct exchange *exchange; (exchange = exchange_next(router, &at));) {
        const struct exchange_spec *spec = exchange_spec(exchange);
        struct bridge_plan plan = {&federated_exchange_kind, .vhost = spec->vhost, .name = spec->name,
                                   .version = exchange_identity(exchange)};
        if (!spec->internal && named(survey->upstreams, spec->vhost))
            offer_links(survey, plan, NULL, policy_of_exchange(router, spec->vhost, spec->name));
    }
}

/* A queue that serves a link downstream is not federated itself. */
static void survey_queues(const struct survey *survey)
{
    size_t at = 0;
    for (const struct handle *queue; (queue = queues_next(survey->options->queues, &at));) {
        const struct queue_spec *spec = handle_spec(queue);
        struct bridge_plan plan = {&federated_queue_kind, .vhost = spec->vhost, .name = spec->name,
                                   .version = handle_identity(queue)};
        if (named(survey->upstreams, spec->vhost) && !handle_type(queue)->retains &&
            !table_find(spec->arguments, SLICE("x-internal-purpose"), &(struct field){0}))
            offer_links(survey, plan, queue,
                        policy_of_queue(survey->options->router, POLICY_USER, spec->vhost, spec->name,
                                        handle_type(queue)->kind));
    }
}

static void file_under(json_t *by_vhost, const json_t *parameter)
{
    const char *vhost = (const char *)document_text(parameter, "vhost").data;
    if (!json_object_get(by_vhost, vhost))
        json_object_set_new(by_vhost, vhost, json_object());
    json_object_set(json_object_get(by_vhost, vhost), (const char *)document_text(parameter, "name").data,
                    json_object_get(parameter, "value"));
}

bool plans_visit(const struct bridges_options *options, plan_visitor *visit, void *owner)
{
    struct survey survey = {options, visit, owner, json_object(), json_object()};
    size_t at = 0;
    for (const struct mnesia_record *record;
         (record = mnesia_next(cluster_db(options->cluster), TABLE_PARAMETERS, &at));) {
        json_t *parameter = document_read(record);
        if (terms_says(parameter, "component", COMPONENT_UPSTREAM))
            file_under(survey.upstreams, parameter);
        else if (terms_says(parameter, "component", COMPONENT_UPSTREAM_SET))
            file_under(survey.sets, parameter);
        else if (terms_says(parameter, "component", COMPONENT_SHOVEL))
            offer(&survey,
                  (struct bridge_plan){&shovel_kind, .vhost = document_text(parameter, "vhost"),
                                       .name = document_text(parameter, "name"),
                                       .definition = json_object_get(parameter, "value"), .version = record->version},
                  COMPONENT_SHOVEL, NULL);
        json_decref(parameter);
    }
    bool federates = json_object_size(survey.upstreams) > 0;
    if (federates) {
        survey_exchanges(&survey);
        survey_queues(&survey);
    }
    json_decref(survey.upstreams);
    json_decref(survey.sets);
    return federates;
}
