/* The management ports, plain and TLS: the HTTP API of routes.h, and the web UI's files. */
#pragma once
#include "broker/admin/admin.h"

struct management;

/* NULL if a port cannot be opened. */
struct management *management_new(struct node *node, struct admin *admin, struct error *error);
/* Call right after admin_free. Accepts NULL. */
void management_free(struct management *management);
