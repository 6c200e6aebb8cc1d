/* Parameters as operators see them: those of node/parameters.h, and two components that Warren keeps elsewhere,
 * "vhost-limits" and "operator_policy". A row has the fields vhost, component, name and value. */
#pragma once
#include "broker/admin/request.h"

/* New arrays of rows. The global ones include the cluster's name, whether it was set or not. */
json_t *parameters_rows(const struct broker *broker, const struct mnesia *db);
json_t *parameters_global_rows(const struct broker *broker, const struct mnesia *db);

/* Checks the fields that row_to_policy would otherwise take for their defaults. */
MUST_USE bool row_is_policy(const json_t *row, struct error *error);

/* Checks a row and adds its write to txn. Limits for a virtual host that does not exist are only checked. */
MUST_USE bool parameters_put_row(const struct broker *broker, const json_t *row, struct mnesia_txn *txn,
                                 struct error *error);
/* Warns if the row asks for something that Warren keeps but does not do. */
void parameters_warn_if_idle(struct request *request, const json_t *row);
