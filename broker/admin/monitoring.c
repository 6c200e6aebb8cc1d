/* Operations on the metrics and the log of the node that is asked. */
#include "broker/admin/scrape.h"

static void print_metrics(const json_t *parts, struct buf *out)
{
    for (size_t i = 0; i < json_array_size(parts); i++)
        buf_put(out, slice_from(json_string_value(json_array_get(parts, i))));
}

static void set_log_level(struct request *request)
{
    enum log_level level;
    if (!log_level_named(request_string(request, "level"), &level)) {
        request_refuse(request, FAULT_USAGE, "<level> must be one of " LOG_LEVEL_NAMES);
        return;
    }
    /* The line about this change is written if either level allows it. */
    struct log *log = &request->node->log;
    if (level < log->level)
        log->level = level;
    request_done(request);
    log->level = level;
}

const struct operation monitoring_operations[] = {
    {"metrics",
     "Prints the node's Prometheus metrics: aggregated, per-object, or detailed with families and virtual hosts",
     {OPTION("family", TEXT), OPTIONAL("detail", NAME), OPTIONAL("vhosts", LIST)},
     NEEDS_BROKER,
     .run = scrape_start,
     .print = print_metrics},
    {"set_log_level",
     "Sets the least that the node logs, until it restarts: " LOG_LEVEL_NAMES,
     {REQUIRED("level", NAME)},
     NEEDS_NOTHING,
     .run = set_log_level,
     .banner = "Setting log level to \"{level}\""},
    {0},
};
