#include "broker/queue/delay.h"

#include "broker/amqp/rewrite.h"

/* RabbitMQ's plug-in takes any number, and digits in a string. */
static double read_number(struct field field)
{
    int64_t integer;
    double real;
    struct slice text;
    uint64_t digits;
    if (field_integer(field, &integer))
        return (double)integer;
    if (field_real(field, &real) || field_decimal(field, &real))
        return real;
    return field_text(field, &text) && slice_to_u64(text, &digits) ? (double)digits : 0;
}

uint64_t delay_asked_ms(struct slice headers)
{
    struct field field;
    double asked = table_find(headers, SLICE("x-delay"), &field) ? read_number(field) : 0;
    if (asked >= (double)MESSAGE_MAX_TTL_MS)
        return MESSAGE_MAX_TTL_MS;
    return asked > 0 ? (uint64_t)asked : 0;
}

struct blob *delay_served(const struct message *message)
{
    struct buf wire = {0};
    uint64_t delay_ms = delay_asked_ms(properties_headers(message->properties));
    uint64_t wide = htobe64(-delay_ms);
    uint32_t narrow = htobe32((uint32_t)-delay_ms);
    /* The plug-in writes 32 bits, and pika reads 64 as unsigned. */
    struct field negated = delay_ms <= INT32_MAX ? (struct field){'I', slice_of(&narrow, sizeof narrow)}
                                                 : (struct field){'l', slice_of(&wide, sizeof wide)};
    rewrite_with_field(message->properties, SLICE("x-delay"), negated, &wire);
    struct message served = *message;
    served.properties = buf_slice(&wire);
    struct blob *blob = message_encode(NULL, &served);
    buf_deinit(&wire);
    return blob;
}
