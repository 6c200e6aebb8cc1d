#include "broker/amqp/table.h"

#include <inttypes.h>
#include <math.h>

enum kind { KIND_UNKNOWN, KIND_SIGNED, KIND_UNSIGNED, KIND_FIXED, KIND_COUNTED };

static const struct type {
    const char *name;
    enum kind kind;
    uint8_t width;
} types[UINT8_MAX + 1] = {
    ['b'] = {"byte", KIND_SIGNED, 1},      ['B'] = {"unsignedbyte", KIND_UNSIGNED, 1},
    ['s'] = {"short", KIND_SIGNED, 2},     ['u'] = {"unsignedshort", KIND_UNSIGNED, 2},
    ['I'] = {"signedint", KIND_SIGNED, 4}, ['i'] = {"unsignedint", KIND_UNSIGNED, 4},
    ['l'] = {"long", KIND_SIGNED, 8},      ['L'] = {"long", KIND_SIGNED, 8},
    ['f'] = {"float", KIND_FIXED, 4},      ['d'] = {"double", KIND_FIXED, 8},
    ['t'] = {"bool", KIND_FIXED, 1},       ['V'] = {"void", KIND_FIXED, 0},
    ['D'] = {"decimal", KIND_FIXED, 5},    ['T'] = {"timestamp", KIND_FIXED, 8},
    ['S'] = {"longstr", KIND_COUNTED, 0},  ['x'] = {"binary", KIND_COUNTED, 0},
    ['A'] = {"array", KIND_COUNTED, 0},    ['F'] = {"table", KIND_COUNTED, 0},
};

static inline bool read_value(struct cursor *c, struct field *value)
{
    value->type = cursor_u8(c);
    const struct type *type = &types[value->type];
    if (type->kind == KIND_UNKNOWN)
        cursor_fail(c);
    value->bytes = type->kind == KIND_COUNTED ? cursor_longstr(c) : cursor_bytes(c, type->width);
    return cursor_ok(c);
}

bool array_next(struct cursor *c, struct field *value)
{
    return cursor_left(c) && read_value(c, value);
}

bool table_next(struct cursor *c, struct slice *name, struct field *value)
{
    if (!cursor_left(c))
        return false;
    *name = cursor_shortstr(c);
    return read_value(c, value);
}

static bool is_container(struct field field)
{
    return field.type == 'F' || field.type == 'A';
}

/* The next item of a table or an array. An array's items have empty names. */
static bool next_item(uint8_t container, struct cursor *c, struct slice *name, struct field *value)
{
    *name = SLICE("");
    return container == 'F' ? table_next(c, name, value) : array_next(c, value);
}

static bool container_valid(struct field container, unsigned depth)
{
    if (depth > TABLE_MAX_DEPTH)
        return false;
    struct cursor c = cursor_over(container.bytes);
    struct slice name;
    struct field item;
    while (next_item(container.type, &c, &name, &item))
        if (is_container(item) && !container_valid(item, depth + 1))
            return false;
    return cursor_ok(&c);
}

bool table_valid(struct slice table)
{
    return container_valid((struct field){'F', table}, 1);
}

bool table_find(struct slice table, struct slice name, struct field *out)
{
    struct cursor c = cursor_over(table);
    struct slice found;
    struct field value;
    while (table_next(&c, &found, &value)) {
        if (slice_equal(found, name)) {
            *out = value;
            return true;
        }
    }
    return false;
}

static uint64_t big_endian(struct slice bytes)
{
    uint64_t value = 0;
    for (struct cursor c = cursor_over(bytes); cursor_left(&c);)
        value = value << 8 | cursor_u8(&c);
    return value;
}

bool field_integer(struct field field, int64_t *out)
{
    const struct type *type = &types[field.type];
    if ((type->kind != KIND_SIGNED && type->kind != KIND_UNSIGNED) || field.bytes.size != type->width)
        return false;
    uint64_t sign = type->kind == KIND_SIGNED ? UINT64_C(1) << (type->width * 8 - 1) : 0;
    *out = (int64_t)((big_endian(field.bytes) ^ sign) - sign);
    return true;
}

bool field_text(struct field field, struct slice *out)
{
    if (field.type != 'S' && field.type != 'x')
        return false;
    *out = field.bytes;
    return true;
}

bool field_bool(struct field field, bool *out)
{
    if (field.type != 't')
        return false;
    *out = big_endian(field.bytes) != 0;
    return true;
}

bool field_real(struct field field, double *out)
{
    uint64_t bits = big_endian(field.bytes);
    if (field.type == 'f') {
        uint32_t narrow_bits = (uint32_t)bits;
        float narrow;
        memcpy(&narrow, &narrow_bits, sizeof narrow);
        *out = narrow;
    } else if (field.type == 'd') {
        memcpy(out, &bits, sizeof *out);
    }
    return field.type == 'f' || field.type == 'd';
}

bool field_decimal(struct field field, double *out)
{
    if (field.type != 'D')
        return false;
    struct cursor c = cursor_over(field.bytes);
    double divisor = pow(10, cursor_u8(&c));
    *out = (int32_t)cursor_u32(&c) / divisor;
    return true;
}

static bool equal(struct field a, struct field b, unsigned depth);

static bool containers_equal(struct field a, struct field b, unsigned depth)
{
    struct cursor left = cursor_over(a.bytes);
    struct cursor right = cursor_over(b.bytes);
    struct slice left_name;
    struct slice right_name;
    struct field left_item;
    struct field right_item;
    while (next_item(a.type, &left, &left_name, &left_item))
        if (!next_item(b.type, &right, &right_name, &right_item) || !slice_equal(left_name, right_name) ||
            !equal(left_item, right_item, depth + 1))
            return false;
    return cursor_ok(&left) && cursor_done(&right);
}

static bool equal(struct field a, struct field b, unsigned depth)
{
    if (a.type == b.type && is_container(a))
        return depth <= TABLE_MAX_DEPTH && containers_equal(a, b, depth);
    if (a.type == b.type && slice_equal(a.bytes, b.bytes))
        return true;
    int64_t integers[2];
    if (field_integer(a, &integers[0]) && field_integer(b, &integers[1]))
        return integers[0] == integers[1];
    struct slice texts[2];
    if (field_text(a, &texts[0]) && field_text(b, &texts[1]))
        return slice_equal(texts[0], texts[1]);
    double reals[2];
    if (field_real(a, &reals[0]) && field_real(b, &reals[1]))
        return reals[0] == reals[1];
    bool truths[2];
    return field_bool(a, &truths[0]) && field_bool(b, &truths[1]) && truths[0] == truths[1];
}

bool field_equal(struct field a, struct field b)
{
    return equal(a, b, 1);
}

const char *field_type_name(struct field field)
{
    return types[field.type].name ? types[field.type].name : "unknown";
}

static void print(struct field field, unsigned depth, struct buf *out);

static void print_container(struct field container, unsigned depth, struct buf *out)
{
    struct cursor c = cursor_over(container.bytes);
    struct slice name;
    struct field item;
    buf_u8(out, '[');
    for (const char *comma = ""; depth <= TABLE_MAX_DEPTH && next_item(container.type, &c, &name, &item); comma = ",") {
        buf_printf(out, "%s{", comma);
        if (container.type == 'F')
            buf_printf(out, "<<\"%.*s\">>,", SLICE_ARGS(name));
        buf_printf(out, "%s,", field_type_name(item));
        struct slice text;
        if (field_text(item, &text))
            buf_printf(out, "<<\"%.*s\">>", SLICE_ARGS(text));
        else
            print(item, depth + 1, out);
        buf_u8(out, '}');
    }
    buf_printf(out, "]");
}

static void print(struct field field, unsigned depth, struct buf *out)
{
    int64_t integer;
    struct slice text;
    bool truth;
    double real;
    if (field_integer(field, &integer)) {
        buf_printf(out, "%" PRId64, integer);
    } else if (field_text(field, &text)) {
        buf_printf(out, "%.*s", SLICE_ARGS(text));
    } else if (field_bool(field, &truth)) {
        buf_printf(out, "%s", truth ? "true" : "false");
    } else if (field_real(field, &real)) {
        buf_printf(out, "%.15g", real);
    } else if (is_container(field)) {
        print_container(field, depth, out);
    } else if (field.type == 'T') {
        buf_printf(out, "%" PRIu64, big_endian(field.bytes));
    } else if (field.type == 'D') {
        uint64_t scale_and_digits = big_endian(field.bytes);
        buf_printf(out, "{%" PRIu64 ",%" PRIu32 "}", scale_and_digits >> 32, (uint32_t)scale_and_digits);
    } else {
        buf_printf(out, "undefined");
    }
}

void field_print(struct field field, struct buf *out)
{
    print(field, 1, out);
}

void array_put(struct buf *out, struct field value)
{
    buf_u8(out, value.type);
    if (types[value.type].kind == KIND_COUNTED)
        buf_longstr(out, value.bytes);
    else
        buf_put(out, value.bytes);
}

void table_put(struct buf *out, struct slice name, struct field value)
{
    buf_shortstr(out, name);
    array_put(out, value);
}

void table_put_text(struct buf *out, struct slice name, struct slice text)
{
    table_put(out, name, (struct field){'S', text});
}

static void put_u64(struct buf *out, struct slice name, uint8_t type, uint64_t value)
{
    value = htobe64(value);
    table_put(out, name, (struct field){type, slice_of(&value, sizeof value)});
}

void table_put_integer(struct buf *out, struct slice name, int64_t value)
{
    put_u64(out, name, 'l', (uint64_t)value);
}

void table_put_bool(struct buf *out, struct slice name, bool value)
{
    uint8_t octet = value;
    table_put(out, name, (struct field){'t', slice_of(&octet, sizeof octet)});
}

void table_put_timestamp(struct buf *out, struct slice name, uint64_t seconds)
{
    put_u64(out, name, 'T', seconds);
}
