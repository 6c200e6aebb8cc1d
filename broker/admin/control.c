/* Operations on the node that is asked. */
#include "broker/admin/retreat.h"
#include "broker/admin/status.h"
#include "broker/admin/values.h"
#include "broker/node/units.h"
#include "broker/node/version.h"

enum { ALARM_PATIENCE_MS = 2000 };

static void stop(struct request *request)
{
    struct node *node = request->node;
    log_info(&node->log, "stopping, as an operator asked");
    request_done(request);
    node_stop(node);
}

static bool serving(struct request *request)
{
    return request->node->listening;
}

static void await_startup(struct request *request)
{
    request_await(request, serving, 0, request_done);
}

static void version(struct request *request)
{
    request_answer(request, json_string(WARREN_VERSION));
}

static void environment(struct request *request)
{
    struct buf text = {0};
    settings_print(request->node->settings, &text);
    request_answer(request, text_to_json(slice_of(text.data, text.size ? text.size - 1 : 0)));
    buf_deinit(&text);
}

static bool alarms_known_everywhere(struct request *request)
{
    return alarms_published(request->broker->alarms);
}

static void set_limit(struct request *request, enum alarm_resource resource, bool relative, const char *amount)
{
    double ratio = 0, most = resource == ALARM_MEMORY ? 1 : 1000;
    uint64_t bytes = 0;
    if (relative && !(units_ratio(amount, &ratio) && ratio <= most)) {
        request_refuse(request, FAULT_USAGE, "'%s' is not a fraction of memory from 0 to %g", amount, most);
    } else if (!relative && !units_bytes(amount, &bytes)) {
        request_refuse(request, FAULT_USAGE, "'%s' is not a size, such as 500MB or 2GiB", amount);
    } else {
        request->node->alarm_limits.bytes[resource] =
            relative ? (uint64_t)(ratio * (double)request->node->total_memory_bytes) : bytes;
        alarms_limits_changed(request->broker->alarms);
        request_await(request, alarms_known_everywhere, ALARM_PATIENCE_MS, request_done);
    }
}

/* The command is either AMOUNT, or a word that switches to the resource's other form and then the amount. */
static void set_limit_by_form(struct request *request, enum alarm_resource resource, const char *other_form)
{
    const char *first = request_string(request, "limit");
    bool switched = request_argument(request, "amount");
    if (switched && strcmp(first, other_form) != 0)
        request_refuse(request, FAULT_USAGE, "expected '%s' before the amount, not '%s'", other_form, first);
    else
        set_limit(request, resource, switched == (resource == ALARM_DISK),
                  switched ? request_string(request, "amount") : first);
}

static void set_vm_memory_high_watermark(struct request *request)
{
    set_limit_by_form(request, ALARM_MEMORY, "absolute");
}

static void set_disk_free_limit(struct request *request)
{
    set_limit_by_form(request, ALARM_DISK, "mem_relative");
}

static void reload_tls(struct request *request)
{
    struct error error;
    if (node_reload_tls(request->node, &error))
        request_done(request);
    else
        request_fail(request, &error);
}

static void set_suspended(struct request *request, bool suspended)
{
    if (!request->node->listening) {
        request_refuse(request, FAULT_UNAVAILABLE, "the node takes no clients: it is %s",
                       status_state_of(request->node));
        return;
    }
    node_suspend_listeners(request->node, suspended);
    request_done(request);
}

static void suspend_listeners(struct request *request)
{
    set_suspended(request, true);
}

static void resume_listeners(struct request *request)
{
    set_suspended(request, false);
}

const struct operation node_operations[] = {
    {"status", "Shows the node's state, memory, disk and listeners", .needs = NEEDS_NOTHING, .run = status_of_node,
     .print = status_print_node},
    {"ping", "Checks that the node answers and has the same cookie", .needs = NEEDS_NOTHING, .run = request_done,
     .outcome = "Ping succeeded"},
    {"await_startup", "Waits until the node takes clients", .needs = NEEDS_NOTHING, .pace = PACE_AWAITS_NODE,
     .run = await_startup},
    {"wait",
     "The same as await_startup; the process id is not needed",
     {OPTION("pid", TEXT), OPTIONAL("pidfile", TEXT)},
     NEEDS_NOTHING,
     PACE_AWAITS_NODE,
     .run = await_startup},
    {"server_version", "Shows the node's version", .needs = NEEDS_NOTHING, .run = version},
    {"environment", "Shows the settings that the node was given", .needs = NEEDS_NOTHING, .run = environment},
    {"stop",
     "Hands over the node's mirrored queues, stops it, and waits until it has gone",
     {OPTIONAL("pidfile", TEXT)},
     NEEDS_NOTHING,
     .pace = PACE_ENDS_NODE,
     .run = stop,
     .banner = "Stopping the node"},
    {"shutdown",
     "The same as stop; with --no-wait, returns at once",
     {OPTION("wait", FLAG), OPTION("no-wait", FLAG)},
     NEEDS_NOTHING,
     .pace = PACE_ENDS_NODE,
     .run = stop,
     .banner = "Stopping the node"},
    {"stop_app", "Closes the node's clients and hands over its mirrored queues; the process goes on",
     .needs = NEEDS_NOTHING, .run = retreat_stop_app, .banner = "Stopping the broker"},
    {"start_app", "Takes clients again after stop_app", .needs = NEEDS_NOTHING, .run = retreat_end,
     .banner = "Starting the broker"},
    {"drain", "For maintenance: closes the node's clients and keeps masters off it until revive", .run = retreat_drain,
     .banner = "Putting the node into maintenance mode"},
    {"revive", "Takes clients again after drain, or calls off leave_cluster", .run = retreat_end,
     .banner = "Taking the node out of maintenance mode"},
    {"suspend_listeners", "Takes no new AMQP clients on this node, and keeps those that it has",
     .run = suspend_listeners, .banner = "Suspending the listeners"},
    {"resume_listeners", "Takes new clients again", .run = resume_listeners, .banner = "Resuming the listeners"},
    {"set_vm_memory_high_watermark",
     "Sets the memory limit until the node restarts: a fraction of RAM, or `absolute SIZE`",
     {REQUIRED("limit", NAME), OPTIONAL("amount", NAME)},
     NEEDS_BROKER,
     .run = set_vm_memory_high_watermark,
     .banner = "Setting the memory threshold"},
    {"set_disk_free_limit",
     "Sets the free-space limit until the node restarts: a size, or `mem_relative FRACTION`",
     {REQUIRED("limit", NAME), OPTIONAL("amount", NAME)},
     NEEDS_BROKER,
     .run = set_disk_free_limit,
     .banner = "Setting the disk free limit"},
    {"reload_tls", "Reads the TLS certificates and key again, for new connections", .needs = NEEDS_BROKER,
     .run = reload_tls, .banner = "Reloading certificates"},
    {0},
};
