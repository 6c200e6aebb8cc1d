/* What declaring an exchange needs of the cluster and its queues. */
#include "broker/routing/index.h"

bool exchange_declare(const struct router *router, struct cluster *cluster, const struct exchange_spec *spec,
                      struct mnesia_txn *txn, struct error *error)
{
    bool delayed = exchange_spec_delayed(spec);
    if (cluster_feature_level(cluster) < (delayed ? DELAY_FEATURE_LEVEL : exchange_type_of(spec)->feature_level))
        return error_set(error, REPLY_PRECONDITION_FAILED,
                         "cannot declare exchange '%.*s' of type %.*s until every node has been upgraded",
                         SLICE_ARGS(spec->name), SLICE_ARGS(spec->type));
    if (delayed)
        queues_declare_delays(router->queues, spec->vhost, spec->name, txn);
    exchange_create(spec, cluster_uptime_ref(cluster), txn);
    return true;
}
