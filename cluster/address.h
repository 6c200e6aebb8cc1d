/* Nodes' names and addresses, as text and on the wire. lifecycle.h declares the type and its parser. */
#pragma once
#include "cluster/lifecycle.h"
#include "common/cursor.h"

struct address_text {
    char text[CLUSTER_NAME_BYTES + sizeof "[]:65535"];
};

/* In the form that cluster_address_parse reads. */
struct address_text address_format(const struct cluster_address *address);
bool address_equal(const struct cluster_address *a, const struct cluster_address *b);

/* Checks NAME@HOST and copies HOST to the address. */
MUST_USE bool address_from_name(const char *name, struct cluster_address *out, struct error *error);

void address_encode(const struct cluster_address *address, struct buf *out);
/* Both fail the cursor on a name or host that is empty or holds a space or a control character. */
void address_decode(struct cursor *c, struct cluster_address *out);
void address_decode_name(struct cursor *c, char out[CLUSTER_NAME_BYTES]);
