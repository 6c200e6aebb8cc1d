#include "broker/admin/walk.h"

#include <stdlib.h>

enum { NOTES_PER_PASS = 200 };

struct walk {
    struct buf notes;
    struct cursor unread;
    void (*read)(struct request *request, struct cursor *notes);
    operation_step *next;
};

static void release(void *state)
{
    buf_deinit(&((struct walk *)state)->notes);
    free(state);
}

struct buf *walk_begin(struct request *request)
{
    if (request->release)
        request->release(request->state);
    request->state = xcalloc(1, sizeof(struct walk));
    request->release = release;
    return walk_notes(request);
}

struct buf *walk_notes(const struct request *request)
{
    return &((struct walk *)request->state)->notes;
}

static void read_some(struct request *request)
{
    struct walk *walk = request->state;
    for (size_t i = 0; i < NOTES_PER_PASS && cursor_left(&walk->unread); i++)
        walk->read(request, &walk->unread);
    if (cursor_left(&walk->unread))
        request_yield(request, read_some);
    else
        walk->next(request);
}

void walk_read(struct request *request, void (*read)(struct request *request, struct cursor *notes),
               operation_step *next)
{
    struct walk *walk = request->state;
    walk->unread = cursor_over(buf_slice(&walk->notes));
    walk->read = read;
    walk->next = next;
    request_yield(request, read_some);
}

void walk_put_binding(struct buf *notes, const struct binding_spec *spec)
{
    buf_shortstr(notes, spec->vhost);
    buf_shortstr(notes, spec->source);
    buf_shortstr(notes, spec->destination);
    buf_shortstr(notes, spec->key);
    buf_longstr(notes, spec->arguments);
    buf_u8(notes, spec->to_exchange);
}

struct binding_spec walk_get_binding(struct cursor *notes)
{
    struct binding_spec spec;
    spec.vhost = cursor_shortstr(notes);
    spec.source = cursor_shortstr(notes);
    spec.destination = cursor_shortstr(notes);
    spec.key = cursor_shortstr(notes);
    spec.arguments = cursor_longstr(notes);
    spec.to_exchange = cursor_u8(notes);
    return spec;
}
