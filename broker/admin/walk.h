/* For making many rows without holding up the loop. The router and the queues can be walked only within one pass, so an
 * operation first copies what it needs into notes, which is quick, and then reads those over as many passes as it
 * takes.
 */
#pragma once
#include "broker/admin/request.h"
#include "broker/routing/binding.h"

/* Makes the request's `state` a walk. Returns its notes, which are empty. */
struct buf *walk_begin(struct request *request);
struct buf *walk_notes(const struct request *request);

/* A step: calls `read`, which reads one note, until there is none left. */
void walk_read(struct request *request, void (*read)(struct request *request, struct cursor *notes),
               operation_step *next);

void walk_put_binding(struct buf *notes, const struct binding_spec *spec);
/* It points into the notes. */
struct binding_spec walk_get_binding(struct cursor *notes);
