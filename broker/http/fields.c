#include "broker/http/fields.h"

#include "broker/admin/definition_files.h"
#include "broker/admin/values.h"
#include "broker/node/files.h"
#include "common/cursor.h"

#include <errno.h>
#include <stdlib.h>

/* A value may be two bytes long, and take a hundred times that once it is parsed. */
enum { MAX_VALUES = 20000, MAX_ANONYMOUS_VALUES = 100 };

/* Moves *rest past the first `mark` in it, and returns what came before. That has no pointer if there is no mark. */
static struct slice cut(struct slice *rest, struct slice mark)
{
    const uint8_t *found = rest->size ? memmem(rest->data, rest->size, mark.data, mark.size) : NULL;
    if (!found)
        return (struct slice){0};
    struct slice before = slice_of(rest->data, (size_t)(found - rest->data));
    *rest = slice_of(found + mark.size, rest->size - before.size - mark.size);
    return before;
}

/* Replaces a multipart/form-data body with the content of its field `file`. */
static bool unwrap_file(struct slice *body, const char *type, struct error *error)
{
    const char *boundary = strcasestr(type, "boundary=");
    boundary = boundary ? boundary + strlen("boundary=") : "";
    boundary += *boundary == '"';
    struct buf delimiter = {0};
    buf_printf(&delimiter, "\r\n--%.*s", (int)strcspn(boundary, "\";"), boundary);
    struct slice rest = *body;
    bool found = false;
    while (!found && (*body = cut(&rest, buf_slice(&delimiter))).data) {
        struct slice headers = cut(body, SLICE("\r\n\r\n"));
        found = cut(&headers, SLICE(" name=\"file\"")).data || cut(&headers, SLICE(" name=file")).data;
    }
    buf_deinit(&delimiter);
    return found || error_set(error, 0, "the form has no field named 'file'");
}

static size_t count_values(struct slice json)
{
    size_t count = 0;
    bool quoted = false;
    for (struct cursor c = cursor_over(json); cursor_left(&c);) {
        uint8_t next = cursor_u8(&c);
        if (next == '\\')
            cursor_skip(&c, 1);
        quoted ^= next == '"';
        count += !quoted && (next == ',' || next == '[' || next == '{');
    }
    return count;
}

static bool read_body(json_t *fields, struct slice body, const char *type, const struct route *route,
                      struct error *error)
{
    if (slice_starts_with(slice_from(route->request), SLICE("GET ")) || (!body.size && !route->upload))
        return true;
    if (route->upload && strcasestr(type, "multipart/form-data") && !unwrap_file(&body, type, error))
        return false;
    size_t most = route->role == ROLE_ANYONE ? MAX_ANONYMOUS_VALUES : MAX_VALUES;
    if (!route->upload && count_values(body) > most)
        return error_set(error, 0, "the body has more than %zu values", most);
    json_t *value =
        route->upload ? definition_files_parse("the file", body, error) : value_load(files_without_bom(body));
    bool ok = json_is_object(value);
    if (!ok && (value || !route->upload))
        error_set(error, 0, "%s", value ? "the body must be a JSON object" : "not_json");
    if (ok && route->upload)
        json_object_set(fields, "file", value);
    else if (ok)
        json_object_update(fields, value);
    json_decref(value);
    return ok;
}

bool fields_read(json_t *fields, struct slice body, const char *type, json_t *query, json_t *variables,
                 const struct route *route, struct error *error)
{
    if (!read_body(fields, body, type, route, error)) {
        error->code = LISTING_MALFORMED;
        return false;
    }
    const char *name;
    json_t *values;
    json_object_foreach(query, name, values) {
        if (!listing_reads(name))
            json_object_set(fields, name, json_array_get(values, 0));
    }
    json_object_update(fields, variables);
    json_object_set_new(fields, "global", json_boolean(!json_object_get(variables, "vhost")));
    if (!json_object_get(variables, "vhost"))
        json_object_del(fields, "vhost");
    if (route->given) {
        size_t length = strcspn(route->given, "=");
        json_object_setn_new(fields, route->given, length, json_string(route->given + length + 1));
    }
    return true;
}

static json_t *from_text(const char *text, enum parameter_type type)
{
    if (type == PARAMETER_FLAG && (strcmp(text, "true") == 0 || strcmp(text, "false") == 0))
        return json_boolean(*text == 't');
    if (type == PARAMETER_LIST) {
        json_t *list = json_array();
        value_add_words(list, text);
        return list;
    }
    if (type != PARAMETER_INTEGER)
        return NULL;
    char *end;
    errno = 0;
    json_int_t number = strtoll(text, &end, 10);
    return *text && !*end && !errno ? json_integer(number) : NULL;
}

/* A new reference. Clients send numbers and truths as text, and an empty object as an empty list. */
static json_t *convert(json_t *value, enum parameter_type type)
{
    json_t *converted = value_is_text(value) ? from_text(json_string_value(value), type) : NULL;
    if (type == PARAMETER_OBJECT && json_is_array(value) && !json_array_size(value))
        converted = json_object();
    return converted ? converted : json_incref(value);
}

json_t *fields_to_arguments(const json_t *fields, const struct operation *operation)
{
    json_t *arguments = json_object();
    for (const struct parameter *parameter = operation->parameters; parameter->name; parameter++) {
        json_t *value = json_object_get(fields, parameter->name);
        if (value && !json_is_null(value))
            json_object_set_new(arguments, parameter->name, convert(value, parameter->type));
    }
    return arguments;
}

json_t *fields_columns(const struct operation *operation, const struct row_form *form, const struct listing *listing)
{
    json_t *known = json_array(), *omitted = json_array(), *essential = json_array(), *wanted = json_array(), *column;
    value_add_words(known, operation->columns);
    value_add_words(known, operation->more_columns ? operation->more_columns : "");
    value_add_words(omitted, form && form->omit ? form->omit : "");
    value_add_words(essential, form && form->essential ? form->essential : "");
    size_t index;
    json_array_foreach(known, index, column) {
        const char *name = json_string_value(column);
        if (!value_lists(omitted, name) &&
            (!json_array_size(essential) || value_lists(essential, name) || listing_needs(listing, name)))
            json_array_append(wanted, column);
    }
    json_decref(known);
    json_decref(omitted);
    json_decref(essential);
    return wanted;
}
