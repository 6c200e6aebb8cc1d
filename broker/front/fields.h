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
    while (c->left && (*c->at == ' ' || *c->at == '\t'))
        cursor_skip(c, 1);
    size_t size = 0;
    while (size < c->left && c->at[size] != separator)
        size++;
    struct slice item = cursor_bytes(c, size);
    cursor_skip(c, c->left != 0);
    while (item.size && (item.data[item.size - 1] == ' ' || item.data[item.size - 1] == '\t'))
        item.size--;
    return item;
}
