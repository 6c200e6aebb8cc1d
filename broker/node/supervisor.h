/* Telling a service manager, such as systemd, how the node is doing. */
#pragma once

/* Sends lines such as "READY=1" to the socket that $NOTIFY_SOCKET names, as sd_notify(3) describes. Does nothing
 * without that variable, and never blocks. */
void supervisor_notify(const char *state);
