/* What an expression works on, and how a message's headers and properties become that. */
#pragma once
#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/store/message.h"

enum value_type {
    VALUE_NULL, /* Absent, or unknown. */
    VALUE_TRUTH,
    VALUE_NUMBER,
    VALUE_TEXT,
    VALUE_OTHER, /* It is there, but compares with nothing. */
};

struct value {
    enum value_type type;
    union {
        bool truth;
        long double number; /* Exact for every 64-bit integer and every double. */
        struct slice text;
    };
};

static inline struct value value_of_truth(bool truth)
{
    return (struct value){VALUE_TRUTH, .truth = truth};
}

static inline struct value value_of_number(long double number)
{
    return (struct value){VALUE_NUMBER, .number = number};
}

static inline struct value value_of_text(struct slice text)
{
    return (struct value){VALUE_TEXT, .text = text};
}

struct value value_of_field(struct field field);

struct property {
    const char *name;
    enum value_type type;
    uint16_t flag; /* Zero if every message has it. */
    size_t offset; /* Of a text: in struct properties, or without a flag, in struct message. */
    uint16_t unit; /* What a number is multiplied by. */
};

/* NULL if there is none. */
const struct property *value_find_property(struct slice name);
struct value value_of_property(const struct property *property, const struct message *message,
                               const struct properties *properties);
