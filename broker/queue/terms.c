#include "broker/queue/terms.h"

#include "broker/amqp/properties.h"
#include "broker/amqp/table.h"
#include "broker/store/message.h"

#include <inttypes.h>
#include <stdio.h>

static void scan_key(struct field field, lookup_visitor *visit, void *owner)
{
    struct slice text;
    int64_t integer;
    if (field_text(field, &text)) {
        visit(owner, (struct lookup_term){TERM_KEY, text});
    } else if (field_integer(field, &integer)) {
        char digits[sizeof "-9223372036854775808"];
        (void)snprintf(digits, sizeof digits, "%" PRId64, integer);
        visit(owner, (struct lookup_term){TERM_KEY, slice_from(digits)});
    }
}

void terms_scan(struct slice header, struct slice message, lookup_visitor *visit, void *owner)
{
    struct message decoded;
    struct properties properties;
    struct field field;
    if (!message_decode(message, &decoded) || !properties_decode(decoded.properties, &properties))
        return;
    if (properties.present & PROPERTY_MESSAGE_ID)
        visit(owner, (struct lookup_term){TERM_MESSAGE_ID, properties.message_id});
    if (!header.size || !table_find(properties.headers, header, &field))
        return;
    if (field.type != 'A')
        scan_key(field, visit, owner);
    else
        for (struct cursor items = cursor_over(field.bytes); array_next(&items, &field);)
            scan_key(field, visit, owner);
}

struct match {
    struct lookup_term wanted;
    bool found;
};

static void compare(void *owner, struct lookup_term term)
{
    struct match *match = owner;
    match->found |= term.kind == match->wanted.kind && slice_equal(term.text, match->wanted.text);
}

bool terms_include(struct slice header, struct slice message, struct lookup_term term)
{
    struct match match = {term, false};
    terms_scan(header, message, compare, &match);
    return match.found;
}
