/* Whether the thing that a call's fields name exists, for the `exists` of routes. */
#pragma once
#include "broker/http/api.h"

bool thing_vhost(const struct api_call *call);
bool thing_queue(const struct api_call *call);
bool thing_exchange(const struct api_call *call);
bool thing_user(const struct api_call *call);
bool thing_permission(const struct api_call *call);
/* On the field `exchange`, or without it on any exchange. */
bool thing_topic_permission(const struct api_call *call);
bool thing_policy(const struct api_call *call);
bool thing_operator_policy(const struct api_call *call);
bool thing_parameter(const struct api_call *call);
bool thing_global_parameter(const struct api_call *call);
