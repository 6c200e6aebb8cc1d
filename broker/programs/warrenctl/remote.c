#include "broker/programs/warrenctl/remote.h"

#include "broker/admin/envelope.h"
#include "broker/node/files.h"
#include "broker/node/place.h"
#include "broker/programs/warrenctl/console.h"
#include "broker/programs/warrenctl/gaps.h"
#include "broker/programs/warrenctl/output.h"

#include <pwd.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SERVICE_USER "warren"

enum {
    DEFAULT_TIMEOUT_MS = 60000,
    AWAIT_TIMEOUT_MS = 300000,
    /* The node's own answer at a timeout says more than ours, so it gets this long to arrive. */
    GRACE_MS = 1000,
    RETRY_MS = 20,
    SILENT_WAIT_MS = 3000,
    COOKIE_PATIENCE_MS = 5000,
};

static int status_of_fault(int fault)
{
    switch (fault) {
    case FAULT_USAGE:
        return EX_USAGE;
    case FAULT_NO_VHOST:
    case FAULT_DENIED:
        return EX_DATAERR;
    case FAULT_NO_USER:
        return EX_NOUSER;
    case FAULT_EXISTS:
        return EX_SOFTWARE;
    case FAULT_TIMEOUT:
        return EX_TEMPFAIL;
    default:
        return EX_UNAVAILABLE;
    }
}

static const char *first_of(const char *given, const char *variable)
{
    const char *value = given ? given : getenv(variable);
    return value && (given || *value) ? value : NULL;
}

static uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Pauses before another try. False once the time is up. */
static bool may_retry(uint64_t started_ms, uint64_t timeout_ms)
{
    nanosleep(&(struct timespec){.tv_nsec = RETRY_MS * 1000000L}, NULL);
    return !timeout_ms || now_ms() - started_ms < timeout_ms;
}

/* The user's own cookie, unless there is none and the machine has Warren as a service. */
static bool default_cookie(struct buf *path, struct error *error)
{
    if (!files_in_home(PLACE_COOKIE, path, error))
        return false;
    const struct passwd *service = access((const char *)path->data, F_OK) == 0 ? NULL : getpwnam(SERVICE_USER);
    if (service) {
        path->size = 0;
        buf_printf(path, "%s/" PLACE_COOKIE, service->pw_dir);
    }
    return true;
}

/* A node that has only just been started may not have made its cookie yet, so a patient caller waits for that. */
static bool load_cookie(const char *given, bool patient, struct cookie_key *key, struct error *error)
{
    uint64_t started_ms = now_ms();
    struct buf found = {0};
    const char *path;
    do {
        found.size = 0;
        path = given || !default_cookie(&found, error) ? given : (const char *)found.data;
    } while (path && patient && access(path, F_OK) != 0 && may_retry(started_ms, COOKIE_PATIENCE_MS));
    bool loaded = path && cookie_load(path, COOKIE_REQUIRE, key, error);
    buf_deinit(&found);
    return loaded;
}

int remote_find(const struct command *command, struct rpc_target *target)
{
    const char *node = first_of(command->node, "WARREN_NODE");
    const char *cookie_file = first_of(command->cookie_file, "WARREN_NODE_COOKIE_FILE");
    struct error error;
    if (!cluster_address_parse(node ? node : "localhost", &target->address, &error))
        return console_fail(EX_USAGE, &error);
    bool patient = command->operation->pace == PACE_AWAITS_NODE;
    return load_cookie(cookie_file, patient, &target->key, &error) ? EX_OK : console_fail(EX_CONFIG, &error);
}

static bool ask(struct rpc_target *target, const struct admin_order *order, struct buf *reply, struct error *error)
{
    struct buf body = {0};
    envelope_put_order(order, &body);
    target->timeout_ms = order->timeout_ms ? order->timeout_ms + GRACE_MS : 0;
    bool answered = rpc_ask(target, RPC_ADMIN, buf_slice(&body), reply, error);
    buf_deinit(&body);
    return answered;
}

/* A command that awaits a state keeps trying while the node is not listening, and says so if that lasts. */
static bool ask_until_heard(const struct command *command, struct rpc_target *target, const struct admin_order *order,
                            struct buf *reply, struct error *error)
{
    uint64_t started_ms = now_ms();
    for (bool told = command->quiet; !ask(target, order, reply, error);) {
        if (error->code != RPC_UNREACHABLE || order->operation->pace != PACE_AWAITS_NODE ||
            !may_retry(started_ms, order->timeout_ms))
            return false;
        if (!told && now_ms() - started_ms > SILENT_WAIT_MS) {
            console_say("Still waiting", error->text);
            told = true;
        }
    }
    return true;
}

static int await_exit(struct rpc_target *target, struct admin_order order)
{
    struct buf reply = {0};
    struct error error;
    uint64_t started_ms = now_ms();
    order.operation = operation_find("ping");
    order.arguments = json_object();
    bool gone;
    do
        gone = !ask(target, &order, &reply, &error) && error.code == RPC_UNREACHABLE;
    while (!gone && may_retry(started_ms, order.timeout_ms));
    json_decref(order.arguments);
    buf_deinit(&reply);
    error_set(&error, 0, "the node is still stopping");
    return gone ? EX_OK : console_fail(EX_TEMPFAIL, &error);
}

/* Sets *answer, which borrows from *envelope, unless it fails. The caller releases *envelope either way. */
static int consult(const struct command *command, struct rpc_target *target, json_t **envelope,
                   struct admin_answer *answer)
{
    const struct operation *operation = command->operation;
    struct admin_order order = {operation, command->arguments, .timeout_ms = command->timeout_ms};
    if (!command->timed && operation->pace != PACE_LONG)
        order.timeout_ms = operation->pace == PACE_QUICK ? DEFAULT_TIMEOUT_MS : AWAIT_TIMEOUT_MS;
    struct buf reply = {0};
    struct error error;
    bool heard = ask_until_heard(command, target, &order, &reply, &error);
    *envelope = heard ? envelope_read_answer(buf_slice(&reply), answer, &error) : NULL;
    buf_deinit(&reply);
    if (!heard)
        return console_fail(error.code == RPC_TIMEOUT ? EX_TEMPFAIL : EX_UNAVAILABLE, &error);
    if (answer->error)
        return console_fail(status_of_fault(error.code), &error);
    bool waits = operation->pace == PACE_ENDS_NODE && !json_object_get(command->arguments, "no-wait");
    return waits ? await_exit(target, order) : EX_OK;
}

int remote_ask(const struct command *command, struct rpc_target *target, json_t **result)
{
    struct admin_answer answer = {0};
    json_t *envelope;
    int status = consult(command, target, &envelope, &answer);
    *result = json_incref(answer.result);
    json_decref(envelope);
    return status;
}

/* Warnings come last, where a long list does not scroll them away. */
static int show(const struct command *command, const struct admin_answer *answer)
{
    const char *path = json_string_value(json_object_get(command->arguments, "output"));
    struct buf text = {0};
    if (command->columns)
        gaps_restore(answer->result, command->columns);
    output_result(command, answer->result, &text);
    int status = console_emit(&text, path && strcmp(path, "-") != 0 ? path : NULL);
    for (size_t i = 0; i < json_array_size(answer->warnings); i++)
        console_say("Warning", json_string_value(json_array_get(answer->warnings, i)));
    return status;
}

int remote_run(const struct command *command, struct rpc_target *target)
{
    struct admin_answer answer = {0};
    struct buf banner = {0};
    json_t *envelope = NULL;
    output_banner(command, &banner);
    int status = console_emit(&banner, NULL);
    if (status == EX_OK)
        status = consult(command, target, &envelope, &answer);
    if (status == EX_OK)
        status = show(command, &answer);
    json_decref(envelope);
    return status;
}
