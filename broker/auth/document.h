/* Records that hold JSON: a version byte, then an object as compact text. */
#pragma once
#include "common/error.h"
#include "mnesia-lite/mnesia.h"

#include <jansson.h>

/* A new reference. NULL if the record is NULL, damaged, or of a newer version. */
json_t *document_read(const struct mnesia_record *record);
void document_put(struct mnesia_txn *txn, uint8_t table, struct slice key, const json_t *document,
                  const struct mnesia_ties *ties);

/* False for a value so deep that it might not be readable again inside a list or an export. */
MUST_USE bool document_shallow(const json_t *value, struct error *error);

/* A field's text, borrowed from the document and followed by a NUL. Empty if the field is missing or not a string. */
struct slice document_text(const json_t *document, const char *field);
