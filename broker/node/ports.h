/* A broker's front ends, and the listeners that feed them, with TLS and WebSockets for all alike. */
#pragma once
#include "common/error.h"

struct node;
struct ports;

/* Opens each front end on the node's broker. No port is open yet. */
struct ports *ports_new(struct node *node);
/* Stop them first. Run a pass of the loop, or free it, to release the connections. */
void ports_free(struct ports *ports);

/* Opens the listeners that the settings name. After a failure, some may be open. */
MUST_USE bool ports_listen(struct ports *ports, struct error *error);
/* Closes the listeners only. */
void ports_unlisten(struct ports *ports);
/* Closes the listeners, and every connection with this text, such as "broker forced connection closure with reason
 * 'shutdown'". All their sessions are closed on return. The text leaves when the pass ends, so run the loop a little
 * before net_free. They may listen again afterwards. */
void ports_stop(struct ports *ports, const char *reason);

/* Reads the TLS files again, for connections from now on. A listener whose files fail keeps the old ones. */
MUST_USE bool ports_reload_tls(struct ports *ports, struct error *error);
