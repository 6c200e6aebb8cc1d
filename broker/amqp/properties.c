#include "broker/amqp/properties.h"

#include "broker/amqp/wire.h"

enum { PROPERTY_UNDEFINED = 3 }; /* No fifteenth property, and no second flag word. */

INLINE void text_if(struct wire *w, bool present, struct slice *text)
{
    if (present)
        wire_shortstr(w, text);
    else
        *text = (struct slice){0};
}

INLINE void properties_layout(struct wire *w, struct properties *p)
{
    wire_u16(w, &p->present);
    uint16_t present = p->present;
    text_if(w, present & PROPERTY_CONTENT_TYPE, &p->content_type);
    text_if(w, present & PROPERTY_CONTENT_ENCODING, &p->content_encoding);
    if (present & PROPERTY_HEADERS)
        wire_longstr(w, &p->headers);
    if (present & PROPERTY_DELIVERY_MODE)
        wire_u8(w, &p->delivery_mode);
    if (present & PROPERTY_PRIORITY)
        wire_u8(w, &p->priority);
    text_if(w, present & PROPERTY_CORRELATION_ID, &p->correlation_id);
    text_if(w, present & PROPERTY_REPLY_TO, &p->reply_to);
    text_if(w, present & PROPERTY_EXPIRATION, &p->expiration);
    text_if(w, present & PROPERTY_MESSAGE_ID, &p->message_id);
    if (present & PROPERTY_TIMESTAMP)
        wire_u64(w, &p->timestamp);
    text_if(w, present & PROPERTY_TYPE, &p->type);
    text_if(w, present & PROPERTY_USER_ID, &p->user_id);
    text_if(w, present & PROPERTY_APP_ID, &p->app_id);
    text_if(w, present & PROPERTY_CLUSTER_ID, &p->cluster_id);
}

bool properties_decode(struct slice wire, struct properties *out)
{
    /* Field by field, because clearing the whole struct compiles to a string instruction that is slow to start. */
    out->headers = (struct slice){0};
    out->delivery_mode = out->priority = 0;
    out->timestamp = 0;
    struct wire w = wire_reader(wire);
    properties_layout(&w, out);
    return cursor_done(&w.in) && !(out->present & PROPERTY_UNDEFINED);
}

void properties_encode(const struct properties *properties, struct buf *out)
{
    struct properties copy = *properties;
    struct wire measurer = wire_measurer();
    properties_layout(&measurer, &copy);
    struct wire writer = wire_writer(out, measurer.size);
    properties_layout(&writer, &copy);
}
