/* warrenctl: runs one admin operation on a node, through its cluster port. Exit codes are rabbitmqctl's. */
#include "broker/admin/envelope.h"
#include "broker/node/files.h"
#include "broker/node/place.h"
#include "broker/node/spelling.h"
#include "broker/node/version.h"
#include "broker/programs/warrenctl/output.h"
#include "cluster/rpc.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sysexits.h>
#include <time.h>
#include <unistd.h>

enum {
    DEFAULT_TIMEOUT_MS = 60000,
    AWAIT_TIMEOUT_MS = 300000,
    /* The node's own answer at a timeout says more than ours, so it gets this long to arrive. */
    GRACE_MS = 1000,
    RETRY_MS = 20,
    SILENT_WAIT_MS = 3000,
    COOKIE_PATIENCE_MS = 5000,
};

static void say(const char *label, const char *text)
{
    struct buf line = {0};
    spelling_put_visible(&line, slice_from(text));
    fprintf(stderr, "%s: %.*s\n", label, SLICE_ARGS(buf_slice(&line)));
    buf_deinit(&line);
}

static int fail(int status, const struct error *error)
{
    say("Error", error->text);
    return status;
}

/* Writes and empties the text. `path` is NULL for standard output. */
static int emit(struct buf *text, const char *path)
{
    umask(S_IRWXG | S_IRWXO); /* Exported definitions hold password hashes. */
    FILE *file = path ? fopen(path, "w") : stdout;
    bool written = file && (!text->size || fwrite(text->data, 1, text->size, file) == text->size);
    written = file && (path ? fclose(file) : fflush(file)) == 0 && written;
    struct error error;
    if (!written)
        error_set(&error, 0, "cannot write to %s: %s", path ? path : "standard output", strerror(errno));
    buf_deinit(text);
    return written ? EX_OK : fail(EX_IOERR, &error);
}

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

/* A node that has only just been started may not have made its cookie yet. */
static bool load_cookie(const char *path, bool patient, struct cookie_key *key, struct error *error)
{
    uint64_t started_ms = now_ms();
    while (patient && access(path, F_OK) != 0)
        patient = may_retry(started_ms, COOKIE_PATIENCE_MS);
    return cookie_load(path, COOKIE_REQUIRE, key, error);
}

static int find_target(const struct command *command, struct rpc_target *target)
{
    const char *node = first_of(command->node, "WARREN_NODE");
    const char *cookie_file = first_of(command->cookie_file, "WARREN_NODE_COOKIE_FILE");
    struct buf home = {0};
    struct error error;
    if (!cluster_address_parse(node ? node : "localhost", &target->address, &error))
        return fail(EX_USAGE, &error);
    if (!cookie_file && files_in_home(PLACE_COOKIE, &home, &error))
        cookie_file = (const char *)home.data;
    bool patient = command->operation->pace == PACE_AWAITS_NODE;
    bool loaded = cookie_file && load_cookie(cookie_file, patient, &target->key, &error);
    buf_deinit(&home);
    return loaded ? EX_OK : fail(EX_CONFIG, &error);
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
            say("Still waiting", error->text);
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
    bool gone;
    do
        gone = !ask(target, &order, &reply, &error) && error.code == RPC_UNREACHABLE;
    while (!gone && may_retry(started_ms, order.timeout_ms));
    buf_deinit(&reply);
    error_set(&error, 0, "the node is still stopping");
    return gone ? EX_OK : fail(EX_TEMPFAIL, &error);
}

static int show(const struct command *command, struct slice reply)
{
    struct admin_answer answer;
    struct error room;
    json_t *envelope = envelope_read_answer(reply, &answer, &room);
    int status;
    if (answer.error) {
        status = fail(status_of_fault(answer.error->code), answer.error);
    } else {
        const char *path = json_string_value(json_object_get(command->arguments, "output"));
        struct buf text = {0};
        output_result(command, answer.result, &text);
        status = emit(&text, path && strcmp(path, "-") != 0 ? path : NULL);
        for (size_t i = 0; i < json_array_size(answer.warnings); i++)
            say("Warning", json_string_value(json_array_get(answer.warnings, i)));
    }
    json_decref(envelope);
    return status;
}

static int run(const struct command *command)
{
    const struct operation *operation = command->operation;
    struct admin_order order = {operation, command->arguments, .timeout_ms = command->timeout_ms};
    if (!command->timed && operation->pace != PACE_LONG)
        order.timeout_ms = operation->pace == PACE_QUICK ? DEFAULT_TIMEOUT_MS : AWAIT_TIMEOUT_MS;
    struct rpc_target target;
    struct buf text = {0};
    struct error error;
    int status = find_target(command, &target);
    if (status != EX_OK)
        return status;
    output_banner(command, &text);
    if ((status = emit(&text, NULL)) != EX_OK)
        return status;
    if (ask_until_heard(command, &target, &order, &text, &error))
        status = show(command, buf_slice(&text));
    else
        status = fail(error.code == RPC_TIMEOUT ? EX_TEMPFAIL : EX_UNAVAILABLE, &error);
    buf_deinit(&text);
    return status == EX_OK && operation->pace == PACE_ENDS_NODE ? await_exit(&target, order) : status;
}

int main(UNUSED int argc, char **argv)
{
    struct command command;
    struct error error;
    struct buf text = {0};
    int status;
    signal(SIGPIPE, SIG_IGN);
    if (!command_read((const char *const *)argv + 1, &command, &error)) {
        status = fail(EX_USAGE, &error);
        output_usage(command.operation, &text);
        fprintf(stderr, "%s", (const char *)text.data);
        buf_deinit(&text);
    } else if (command.help || command.version) {
        if (command.help)
            output_help(command.operation, &text);
        else
            buf_printf(&text, WARREN_VERSION "\n");
        status = emit(&text, NULL);
    } else {
        status = run(&command);
    }
    json_decref(command.arguments);
    return status;
}
