#include "broker/admin/definition_files.h"

#include "broker/admin/packed.h"
#include "broker/auth/document.h"
#include "broker/node/files.h"

enum { MAX_FILE_BYTES = 256 << 20 };

json_t *definition_files_parse(const char *name, struct slice text, struct error *error)
{
    text = files_without_bom(text);
    json_t *json = packed_load(text);
    if (json)
        return json;
    json_error_t fault; /* The library says where the mistake is. */
    json_decref(json_loadb(text.size ? (const char *)text.data : "", text.size, JSON_ALLOW_NUL, &fault));
    if (text.size && memchr(text.data, 0, text.size))
        error_set(error, 0, "%s holds NUL bytes, as UTF-16 does; save it as UTF-8", name);
    else
        error_set(error, 0, "%s:%d: invalid JSON: %s", name, fault.line, fault.text);
    return NULL;
}

static json_t *read_file(const char *path, struct error *error)
{
    struct buf bytes = {0};
    bool found = files_read(path, MAX_FILE_BYTES, &bytes, error);
    json_t *json =
        found ? definition_files_parse(strcmp(path, "-") ? path : "standard input", buf_slice(&bytes), error) : NULL;
    buf_deinit(&bytes);
    return json;
}

struct joining {
    json_t *all;
    json_t *places; /* Of the named items: their indexes, by section, virtual host, component and name. */
};

static void join_item(struct joining *joining, const char *section, json_t *item)
{
    json_t *items = json_object_get(joining->all, section), *row = packed_open(item);
    struct slice vhost = document_text(row, "vhost"), component = document_text(row, "component");
    struct slice name = document_text(row, "name");
    struct buf key = {0};
    buf_printf(&key, "%s %zu %zu %.*s%.*s%.*s", section, vhost.size, component.size, SLICE_ARGS(vhost),
               SLICE_ARGS(component), SLICE_ARGS(name));
    const json_t *place = name.size ? json_object_get(joining->places, (const char *)key.data) : NULL;
    if (place) {
        json_array_set(items, (size_t)json_integer_value(place), item);
    } else {
        json_object_set_new(joining->places, (const char *)key.data, json_integer((json_int_t)json_array_size(items)));
        json_array_append(items, item);
    }
    buf_deinit(&key);
    json_decref(row);
}

static bool join_file(void *owner, const char *path, struct error *error)
{
    struct joining *joining = owner;
    json_t *file = read_file(path, error), *items;
    const char *section;
    bool ok = file && (json_is_object(file) || error_set(error, 0, "%s does not hold a JSON object", path));
    json_object_foreach(file, section, items) {
        /* A field that is not a list stays as it is, for the import to judge. */
        if (!json_is_array(items) || !json_object_get(joining->all, section))
            json_object_set_new(joining->all, section, json_is_array(items) ? json_array() : json_incref(items));
        for (size_t i = 0; i < json_array_size(items); i++)
            join_item(joining, section, json_array_get(items, i));
    }
    json_decref(file);
    return ok;
}

json_t *definition_files_read(const char *path, struct error *error)
{
    if (!files_is_folder(path))
        return read_file(path, error);
    struct joining joining = {json_object(), json_object()};
    bool ok = files_each(path, ".json", join_file, &joining, error) &&
              (json_object_size(joining.all) || error_set(error, 0, "%s has no .json file with definitions", path));
    json_decref(joining.places);
    if (ok)
        return joining.all;
    json_decref(joining.all);
    return NULL;
}
