#include "broker/admin/values.h"

#include "broker/amqp/table.h"

#include <inttypes.h>
#include <openssl/evp.h>

json_t *value_count(uint64_t count)
{
    return json_integer((json_int_t)min_u64(count, INT64_MAX));
}

struct value_id value_id(uint64_t id)
{
    struct value_id out;
    snprintf(out.text, sizeof out.text, "%" PRIu64, id);
    return out;
}

bool value_is_text(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

bool value_is_name(const json_t *value)
{
    return value_is_text(value) && json_string_length(value) <= UINT8_MAX;
}

bool value_is_texts(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!value_is_text(json_array_get(value, i)))
            return false;
    }
    return json_is_array(value);
}

void value_add_words(json_t *array, const char *text)
{
    while (*(text += strspn(text, ", "))) {
        size_t length = strcspn(text, ", ");
        json_array_append_new(array, json_stringn(text, length));
        text += length;
    }
}

bool value_lists(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *item = json_string_value(json_array_get(array, i));
        if (item && strcmp(item, text) == 0)
            return true;
    }
    return false;
}

json_t *value_set_of(const json_t *texts)
{
    json_t *set = json_object();
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_object_set_new(set, json_string_value(json_array_get(texts, i)), json_true());
    return set;
}

bool value_in_set(const json_t *set, struct slice text)
{
    return json_object_getn(set, (const char *)text.data, text.size);
}

static int append(const char *bytes, size_t size, void *out)
{
    buf_put(out, slice_of(bytes, size));
    return 0;
}

void value_dump(const json_t *value, struct buf *out)
{
    json_dump_callback(value, append, out, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

json_t *value_load(struct slice text)
{
    return json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, NULL);
}

bool value_from_base64(struct slice text, struct buf *out)
{
    /* OpenSSL takes a dash for the end of the text. */
    if (text.size > INT_MAX || (text.size && memchr(text.data, '-', text.size)))
        return false;
    EVP_ENCODE_CTX *context = EVP_ENCODE_CTX_new();
    ASSERT(context);
    uint8_t *room = buf_reserve(out, text.size);
    int size = 0, rest = 0;
    EVP_DecodeInit(context);
    bool ok = EVP_DecodeUpdate(context, room, &size, text.data, (int)text.size) >= 0 &&
              EVP_DecodeFinal(context, room + size, &rest) >= 0;
    EVP_ENCODE_CTX_free(context);
    out->size += ok ? (size_t)size + (size_t)rest : 0;
    return ok;
}

/* Appends the bytes of a field, and returns its type. Zero if a name in it is too long. */
static uint8_t put_field(json_t *value, struct buf *out)
{
    uint64_t bits;
    double real = json_real_value(value);
    const char *name;
    json_t *item;
    size_t index;
    struct buf inner = {0};
    uint8_t type = json_is_object(value) ? 'F' : 'A';
    switch (json_typeof(value)) {
    case JSON_STRING:
        buf_put(out, slice_of(json_string_value(value), json_string_length(value)));
        return 'S';
    case JSON_INTEGER:
        buf_u64(out, (uint64_t)json_integer_value(value));
        return 'l';
    case JSON_REAL:
        memcpy(&bits, &real, sizeof bits);
        buf_u64(out, bits);
        return 'd';
    case JSON_TRUE:
    case JSON_FALSE:
        buf_u8(out, json_is_true(value));
        return 't';
    case JSON_NULL:
        return 'V';
    default:
        break;
    }
    json_array_foreach(value, index, item) {
        inner.size = 0;
        uint8_t item_type = put_field(item, &inner);
        if (item_type)
            array_put(out, (struct field){item_type, buf_slice(&inner)});
        else
            type = 0;
    }
    json_object_foreach(value, name, item) {
        inner.size = 0;
        uint8_t item_type = put_field(item, &inner);
        if (item_type && strlen(name) <= UINT8_MAX)
            table_put(out, slice_from(name), (struct field){item_type, buf_slice(&inner)});
        else
            type = 0;
    }
    buf_deinit(&inner);
    return type;
}

bool value_to_table(json_t *object, struct buf *out)
{
    /* Older releases of RabbitMQ export an empty table as an empty list. */
    if (!object || (json_is_array(object) && !json_array_size(object)))
        return true;
    return put_field(object, out) == 'F' && table_valid(buf_slice(out));
}
