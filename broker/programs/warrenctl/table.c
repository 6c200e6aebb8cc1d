#include "broker/programs/warrenctl/table.h"

#include "broker/admin/values.h"
#include "broker/node/spelling.h"

#include <locale.h>
#include <stdlib.h>
#include <wchar.h>

enum { GAP = 2 };

struct column {
    size_t width;
    bool numeric;
};

struct layout {
    enum format format;
    struct column *columns;
    size_t count;
    struct buf cell;
};

/* JSON escapes only some of the characters that steer a terminal. */
static void put_json(const json_t *value, struct buf *out)
{
    struct buf text = {0};
    value_dump(value, &text);
    spelling_put_visible(out, buf_slice(&text));
    buf_deinit(&text);
}

/* A field table as rabbitmqctl shows it: [{"x-max-length",5},{"x-overflow","drop-head"}]. */
static void put_term(json_t *value, struct buf *out)
{
    const char *name, *comma = "";
    json_t *item;
    size_t index;
    if (!json_is_object(value) && !json_is_array(value)) {
        put_json(value, out);
        return;
    }
    buf_printf(out, "[");
    json_array_foreach(value, index, item) {
        buf_printf(out, "%s", index ? "," : "");
        put_term(item, out);
    }
    json_object_foreach(value, name, item) {
        json_t *key = json_string(name);
        buf_printf(out, "%s{", comma);
        put_json(key, out);
        buf_printf(out, ",");
        put_term(item, out);
        buf_printf(out, "}");
        json_decref(key);
        comma = ",";
    }
    buf_printf(out, "]");
}

void table_put_value(json_t *value, struct buf *out)
{
    if (json_is_string(value)) {
        spelling_put_visible(out, slice_of(json_string_value(value), json_string_length(value)));
    } else if (json_is_array(value)) {
        buf_printf(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            buf_printf(out, "%s", i ? ", " : "");
            table_put_value(json_array_get(value, i), out);
        }
        buf_printf(out, "]");
    } else if (value && !json_is_null(value)) {
        put_json(value, out);
    }
}

/* Replaces the text of *cell. */
static void render(const char *column, json_t *value, bool header, struct buf *cell)
{
    cell->size = 0;
    if (header)
        buf_put(cell, slice_from(column));
    else if (strcmp(column, "arguments") == 0 || strcmp(column, "client_properties") == 0)
        put_term(value, cell);
    else if (strcmp(column, "value") == 0)
        put_json(value, cell);
    else
        table_put_value(value, cell);
}

/* The places that the text takes on a terminal. */
static size_t width_of(struct slice text)
{
    size_t width = 0;
    for (size_t at = 0; at < text.size;) {
        wchar_t character = L'?';
        size_t left = text.size - at, bytes = mbrtowc(&character, (const char *)text.data + at, left, &(mbstate_t){0});
        int places = wcwidth(character);
        width += places < 0 ? 1 : (size_t)places;
        at += bytes && bytes <= left ? bytes : 1;
    }
    return width;
}

static void measure(struct layout *layout, json_t *row, bool header)
{
    const char *name;
    json_t *value;
    size_t i = 0;
    json_object_foreach(row, name, value) {
        if (i == layout->count)
            break;
        struct column *column = &layout->columns[i++];
        render(name, value, header, &layout->cell);
        column->width = max_u64(column->width, width_of(buf_slice(&layout->cell)));
        column->numeric |= json_is_number(value);
    }
}

static void put_quoted(struct slice text, struct buf *out)
{
    buf_u8(out, '"');
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '"')
            buf_u8(out, '"');
        buf_u8(out, text.data[i]);
    }
    buf_u8(out, '"');
}

/* Spaces are owed until something follows them, so no line ends in any. */
static void put_aligned(struct slice text, const struct column *column, size_t *owed, struct buf *out)
{
    size_t padding = column->width - width_of(text);
    *owed += column->numeric ? padding : 0;
    if (text.size) {
        buf_printf(out, "%*s%.*s", (int)*owed, "", SLICE_ARGS(text));
        *owed = 0;
    }
    *owed += GAP + (column->numeric ? 0 : padding);
}

static void put_line(struct layout *layout, json_t *row, bool header, struct buf *out)
{
    const char *name;
    json_t *value;
    size_t i = 0, owed = 0;
    json_object_foreach(row, name, value) {
        if (i == layout->count)
            break;
        render(name, value, header, &layout->cell);
        if (i && layout->format != FORMAT_ALIGNED)
            buf_u8(out, layout->format == FORMAT_CSV ? ',' : '\t');
        if (layout->format == FORMAT_ALIGNED)
            put_aligned(buf_slice(&layout->cell), &layout->columns[i], &owed, out);
        else if (layout->format == FORMAT_CSV)
            put_quoted(buf_slice(&layout->cell), out);
        else
            buf_put(out, buf_slice(&layout->cell));
        i++;
    }
    buf_u8(out, '\n');
}

void table_put_rows(json_t *rows, enum format format, bool headers, struct buf *out)
{
    json_t *first = json_array_get(rows, 0), *row;
    size_t count = json_object_size(first), index;
    struct layout layout = {.format = format, .columns = xcalloc(count + 1, sizeof(struct column)), .count = count};
    if (format == FORMAT_ALIGNED) {
        setlocale(LC_CTYPE, "C.UTF-8");
        measure(&layout, first, headers);
        json_array_foreach(rows, index, row)
            measure(&layout, row, false);
    }
    if (headers)
        put_line(&layout, first, true, out);
    json_array_foreach(rows, index, row)
        put_line(&layout, row, false, out);
    buf_deinit(&layout.cell);
    free(layout.columns);
}
