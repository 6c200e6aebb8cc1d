#include "broker/session/client_logs.h"

void client_logs_init(struct client_logs *logs, const struct log *log, struct loop *loop,
                      enum log_level connection_level)
{
    *logs = (struct client_logs){
        .connections = {log, loop, "connections that opened or closed", .level = connection_level},
        .faults = {log, loop, "clients' errors", .level = connection_level},
        .logins = {log, loop, "refused logins", .level = connection_level},
        .definitions = {log, loop, .subject = "queues, exchanges and bindings that clients changed"},
    };
}

void client_logs_deinit(struct client_logs *logs)
{
    log_gate_deinit(&logs->connections);
    log_gate_deinit(&logs->faults);
    log_gate_deinit(&logs->logins);
    log_gate_deinit(&logs->definitions);
}
