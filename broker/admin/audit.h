/* The log line that says who ran an operation that changes something, and with which arguments. */
#pragma once
#include "broker/admin/request.h"

/* Call as the request ends. `error` is NULL on success. */
void audit_request(const struct request *request, const struct error *error);
