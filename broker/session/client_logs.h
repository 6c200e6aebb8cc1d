/* The gates for the log lines that clients cause, whatever their protocol. A node has one set. */
#pragma once
#include "common/log_gate.h"

struct client_logs {
    struct log_gate connections; /* Opened and closed. */
    struct log_gate faults;      /* Connections and channels that end with an error. */
    struct log_gate logins;      /* Refused. */
    struct log_gate definitions;
};

/* Lines about connections, their faults and their logins must also reach `connection_level`. */
void client_logs_init(struct client_logs *logs, const struct log *log, struct loop *loop,
                      enum log_level connection_level);
void client_logs_deinit(struct client_logs *logs);
