/* For protocols whose headers are only text. */
#pragma once
#include "broker/amqp/table.h"

/* True for texts, numbers and truth values, which field_print shows as they are. */
static inline bool field_is_scalar(struct field field)
{
    return field.type != 'A' && field.type != 'F' && field.type != 'V' && field.type != 'D';
}

/* Reads up to the separator, which it skips, or to the end. The result has no spaces or tabs round it. */
static inline struct slice fields_next_item(struct cursor *c, uint8_t separator)
{
    if (!c->left || !c->at)
        return SLICE("");
    const uint8_t *end = memchr(c->at, separator, c->left);
    struct slice item = cursor_bytes(c, end ? (size_t)(end - c->at) : c->left);
    cursor_skip(c, end != NULL);
    while (item.size && (*item.data == ' ' || *item.data == '\t'))
        item = slice_of(item.data + 1, item.size - 1);
    while (item.size && (item.data[item.size - 1] == ' ' || item.data[item.size - 1] == '\t'))
        item.size--;
    return item;
}
