/* Operations on policies and operator policies. */
#include "broker/admin/copies.h"
#include "broker/admin/rows.h"

static enum policy_kind kind_of(const struct request *request)
{
    return strstr(request->order.operation->name, "operator") ? POLICY_OPERATOR : POLICY_USER;
}

static bool set_policy(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    struct policy_spec spec = row_to_policy(request->order.arguments);
    if (kind_of(request) == POLICY_OPERATOR && !request_argument(request, "apply-to"))
        spec.apply_to = SLICE("queues");
    if (!request->conflicts)
        copies_warn_of_strangers(request, &spec);
    return request_find_vhost(request, spec.vhost, error) && policy_put(kind_of(request), &spec, txn, error);
}

static bool clear_policy(struct request *request, struct mnesia_txn *txn, struct error *error)
{
    struct slice vhost = request_text(request, "vhost"), name = request_text(request, "name");
    if (!policy_find(request->broker->router, kind_of(request), vhost, name))
        return error_set(error, FAULT_NOT_FOUND, "policy '%.*s' does not exist in vhost '%.*s'", SLICE_ARGS(name),
                         SLICE_ARGS(vhost));
    policy_delete(kind_of(request), vhost, name, txn);
    return true;
}

static void list_policies(struct request *request)
{
    json_t *rows = json_array();
    size_t at = 0;
    for (const struct policy_spec *policy; (policy = policy_next(request->broker->router, kind_of(request), &at));) {
        if (request_covers(request, policy->vhost))
            json_array_append_new(rows, row_of_policy(policy));
    }
    request_answer_rows(request, rows);
}

#define POLICY                                                                               \
    IN_VHOST, OPTION("priority", INTEGER), OPTION("apply-to", NAME), REQUIRED("name", NAME), \
        REQUIRED("pattern", TEXT), REQUIRED("definition", OBJECT)
#define POLICY_COLUMNS "vhost name pattern apply-to definition priority"

const struct operation policy_operations[] = {
    {"set_policy",
     "Creates or replaces a policy for the queues and exchanges whose names match a pattern",
     {POLICY},
     .build = set_policy,
     .banner = "Setting policy \"{name}\" for pattern \"{pattern}\" to {definition} for vhost \"{vhost}\""},
    {"clear_policy",
     "Deletes a policy",
     {IN_VHOST, REQUIRED("name", NAME)},
     .build = clear_policy,
     .banner = "Clearing policy \"{name}\" on vhost \"{vhost}\""},
    {"list_policies",
     "Lists the policies of a virtual host",
     {IN_VHOST, GLOBAL},
     .run = list_policies,
     .columns = POLICY_COLUMNS,
     .banner = "Listing policies for vhost \"{vhost}\""},
    {"set_operator_policy",
     "Creates or replaces an operator policy, which caps what policies and arguments may set",
     {POLICY},
     .build = set_policy,
     .banner = "Setting operator policy \"{name}\" for pattern \"{pattern}\" to {definition} for vhost \"{vhost}\""},
    {"clear_operator_policy",
     "Deletes an operator policy",
     {IN_VHOST, REQUIRED("name", NAME)},
     .build = clear_policy,
     .banner = "Clearing operator policy \"{name}\" on vhost \"{vhost}\""},
    {"list_operator_policies",
     "Lists the operator policies of a virtual host",
     {IN_VHOST, GLOBAL},
     .run = list_policies,
     .columns = POLICY_COLUMNS,
     .banner = "Listing operator policies for vhost \"{vhost}\""},
    {0},
};
