/* Field tables as JSON, for operators to read. Each function returns a new reference and never fails. */
#pragma once
#include "common/slice.h"

#include <jansson.h>

/* A string, with U+FFFD for each byte that is not UTF-8. */
json_t *text_to_json(struct slice text);

/* An object. It ends where the table is malformed. Of fields with one name, the first counts. */
json_t *table_to_json(struct slice table);
