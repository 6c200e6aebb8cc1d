/* warren: runs one node in the foreground. */
#include "broker/admin/admin.h"
#include "broker/http/management.h"
#include "broker/node/flags.h"
#include "broker/node/keys.h"
#include "broker/node/node.h"
#include "broker/node/spelling.h"
#include "broker/node/version.h"

#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* Passes of the loop after the stop, so that the last words to clients and peers leave. */
enum { FAREWELL_PASSES = 3, EXIT_USAGE = 64 };

static void on_signal(evutil_socket_t number, UNUSED short events, void *owner)
{
    struct node *node = owner;
    struct error error;
    if (number != SIGHUP && node->stopping) {
        log_warning(&node->log, "stopping at once, on a second signal");
        loop_stop(node->loop);
    } else if (number != SIGHUP) {
        log_info(&node->log, "stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
        node_stop(node);
    } else if (!node_reload_tls(node, &error)) {
        log_error(&node->log, "the old certificates stay in use: %s", error.text);
    }
}

static bool serve(struct node *node, struct error *error)
{
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    struct admin *admin = admin_new(node, error);
    if (!admin)
        return false;
    struct management *management = management_new(node, admin, error);
    if (!management) {
        admin_free(admin);
        return false;
    }
    struct event *signals[COUNT_OF(numbers)];
    sigset_t held;
    sigemptyset(&held);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        signals[i] = evsignal_new(loop_base(node->loop), numbers[i], on_signal, node);
        ASSERT(signals[i]);
        evsignal_add(signals[i], NULL);
        sigaddset(&held, numbers[i]);
    }
    node_announce(node);
    loop_run(node->loop);
    /* From here the store is being closed, which no signal should cut short. */
    pthread_sigmask(SIG_BLOCK, &held, NULL);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        event_free(signals[i]);
    admin_interrupt(admin);
    for (int i = 0; i < FAREWELL_PASSES; i++)
        loop_pass(node->loop, 0);
    admin_free(admin);
    management_free(management);
    *error = node->failure;
    return !error->text[0];
}

static bool run(const struct settings *settings, struct error *error)
{
    /* Both come back as errors from write instead. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct loop *loop = loop_new();
    if (!loop)
        return error_set(error, 0, "the system refuses to make an event loop");
    struct node *node = node_open(loop, settings, error);
    bool ok = node && serve(node, error);
    if (node)
        node_free(node);
    loop_free(loop);
    return ok;
}

static bool act(enum flags_action action, const struct settings *settings, struct error *error)
{
    struct buf text = {0};
    if (action == FLAGS_RUN)
        return run(settings, error);
    if (action == FLAGS_HELP)
        flags_print_help(&text);
    else if (action == FLAGS_VERSION)
        buf_printf(&text, "warren " WARREN_VERSION "\n");
    else if (action == FLAGS_EXAMPLE)
        keys_print_example(&text);
    else
        settings_print(settings, &text);
    bool written = fwrite(text.data, 1, text.size, stdout) == text.size && fflush(stdout) == 0;
    buf_deinit(&text);
    return written || error_set(error, 0, "cannot write to standard output");
}

int main(UNUSED int argc, char **argv)
{
    struct settings *settings = settings_new();
    enum flags_action action;
    struct error error;
    int status = EXIT_USAGE;
    if (flags_read((const char *const *)argv + 1, (const char *const *)environ, settings, &action, &error))
        status = act(action, settings, &error) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (status != EXIT_SUCCESS) {
        struct buf line = {0};
        spelling_put_visible(&line, slice_from(error.text));
        fprintf(stderr, "warren: %.*s\n", SLICE_ARGS(buf_slice(&line)));
        buf_deinit(&line);
    }
    settings_free(settings);
    return status;
}
