/* The routes under /metrics. */
#pragma once
#include "broker/http/api.h"

api_step serve_metrics;
