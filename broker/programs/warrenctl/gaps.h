/* Columns that rabbitmqctl has and Warren does not measure. They are left empty, so that a script that asks for one
 * still gets the others, each in its place. */
#pragma once
#include "broker/admin/operation.h"

/* Takes such columns out of the arguments, and warns of each. Returns a new array of all that were asked for, or NULL
 * if none was taken out. */
json_t *gaps_remove(const struct operation *operation, json_t *arguments);

/* Gives each row exactly these columns. */
void gaps_restore(json_t *rows, const json_t *columns);
