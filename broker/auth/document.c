#include "broker/auth/document.h"

#include "common/buf.h"
#include "common/cursor.h"

enum { DOCUMENT_VERSION = 1, MAX_DEPTH = 80 };

json_t *document_read(const struct mnesia_record *record)
{
    if (!record)
        return NULL;
    struct cursor c = cursor_over(record->value);
    if (cursor_u8(&c) != DOCUMENT_VERSION)
        return NULL;
    struct slice text = cursor_rest(&c);
    return json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, NULL);
}

void document_put(struct mnesia_txn *txn, uint8_t table, struct slice key, const json_t *document,
                  const struct mnesia_ties *ties)
{
    struct buf value = {0};
    buf_u8(&value, DOCUMENT_VERSION);
    size_t size = json_dumpb(document, NULL, 0, JSON_COMPACT);
    value.size += json_dumpb(document, (char *)buf_reserve(&value, size), size, JSON_COMPACT);
    mnesia_put(txn, table, key, buf_slice(&value), ties);
    buf_deinit(&value);
}

static bool nests_within(const json_t *value, unsigned levels)
{
    const char *name;
    const json_t *item;
    size_t index;
    json_array_foreach(value, index, item) {
        if (!levels || !nests_within(item, levels - 1))
            return false;
    }
    json_object_foreach((json_t *)value, name, item) {
        if (!levels || !nests_within(item, levels - 1))
            return false;
    }
    return true;
}

bool document_shallow(const json_t *value, struct error *error)
{
    return nests_within(value, MAX_DEPTH) || error_set(error, 0, "it is nested more than %d levels deep", MAX_DEPTH);
}

struct slice document_text(const json_t *document, const char *field)
{
    const json_t *value = json_object_get(document, field);
    return json_is_string(value) ? slice_of(json_string_value(value), json_string_length(value)) : SLICE("");
}
