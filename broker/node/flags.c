#include "broker/node/flags.h"

#include "broker/node/place.h"
#include "broker/node/settings_file.h"
#include "broker/node/spelling.h"

#include <errno.h>
#include <unistd.h>

#define DEFAULT_FILE "/etc/warren/cluster.conf"
#define DEFAULT_FOLDER "/etc/warren/conf.d"
#define AMQP_LISTENER "listeners.tcp.default"

enum role { ROLE_KEY, ROLE_PORT, ROLE_SEED, ROLE_SET, ROLE_FILE, ROLE_ACTION };

static const struct flag {
    const char *name, *operand, *help;
    enum role role;
    const char *key, *fixed_value;
    enum flags_action action;
} flags[] = {
    {"--config", "FILE", "Repeatable. Settings, or a folder of them (" DEFAULT_FILE " and conf.d)", .role = ROLE_FILE},
    {"--name", "NAME@HOST", "The node's name; others reach it at HOST (warren@ and the host name)", .key = "node.name"},
    {"--data-dir", "DIR", "Created if missing ($XDG_DATA_HOME/warren/NAME)", .key = "node.data_dir"},
    {"--cookie-file", "FILE", "The cluster's secret; created if missing (~/" PLACE_COOKIE ")",
     .key = "node.cookie_file"},
    {"--bind", "ADDRESS", "For all listeners (every interface)", .key = "node.bind"},
    {"--port", "PORT", "AMQP (5672)", .role = ROLE_PORT},
    {"--cluster-port", "PORT", "For other nodes and warrenctl (25672)", .key = "distribution.listener.port"},
    {"--http-port", "PORT", "For the HTTP API and web UI (15672)", .key = "management.tcp.port"},
    {"--join", "HOST:PORT", "Repeatable. A blank node joins the first of these that answers", .role = ROLE_SEED},
    {"--ram", NULL, "Join as a RAM node", .key = "cluster_formation.node_type", .fixed_value = "ram"},
    {"--set", "KEY=VALUE", "Any setting", .role = ROLE_SET},
    {"--check", NULL, "Check the settings, print those that are given, and exit", ROLE_ACTION, .action = FLAGS_CHECK},
    {"--example-config", NULL, "Print every setting with its default", ROLE_ACTION, .action = FLAGS_EXAMPLE},
    {"--version", NULL, "Print the version", ROLE_ACTION, .action = FLAGS_VERSION},
    {"--help", NULL, "Print this", ROLE_ACTION, .action = FLAGS_HELP},
};

void flags_print_help(struct buf *out)
{
    enum { COLUMN = 22 };
    buf_printf(out, "Usage: warren [FLAG]...\nRuns one node of the Warren message broker in the foreground.\n\n");
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        buf_printf(out, "  %s %-*s%s\n", flag->name, COLUMN - (int)strlen(flag->name),
                   flag->operand ? flag->operand : "", flag->help);
}

/* Consumes one flag and its value, given as `--flag VALUE` or `--flag=VALUE`. NULL on failure. */
static const struct flag *next_flag(const char *const **words, const char **value, struct error *error)
{
    const char *word = *(*words)++;
    struct slice name = strcmp(word, "-h") == 0 ? SLICE("--help") : slice_of(word, strcspn(word, "="));
    const struct flag *flag = flags;
    for (const struct flag *other = flags; other < flags + COUNT_OF(flags); other++) {
        if (spelling_distance(name, slice_from(other->name)) < spelling_distance(name, slice_from(flag->name)))
            flag = other;
    }
    const char *equals = strchr(word, '=');
    *value = equals ? equals + 1 : flag->fixed_value;
    if (!spelling_resembles(name, slice_from(flag->name)))
        error_set(error, 0, "unknown flag '%.200s' (see --help)", word);
    else if (!slice_equal(name, slice_from(flag->name)))
        error_set(error, 0, "unknown flag '%.200s'; the nearest is %s (see --help)", word, flag->name);
    else if (equals && !flag->operand)
        error_set(error, 0, "%s takes no value", flag->name);
    else if (!equals && flag->operand && !(*value = *(*words)++))
        error_set(error, 0, "%s needs a value: %s", flag->name, flag->operand);
    else
        return flag;
    return NULL;
}

/* Changing the port must not widen a listener that the file keeps to one address. */
static void put_listener(const struct settings *settings, const char *port, struct buf *out)
{
    struct listener_address old;
    if (settings_parse_listener(settings_text(settings, AMQP_LISTENER), &old) && old.host[0] && !strchr(port, ':'))
        buf_printf(out, "%s:", old.host);
    buf_printf(out, "%s", port);
}

static bool apply(const struct flag *flag, const char *value, size_t number, struct settings *settings,
                  struct error *error)
{
    const char *key = flag->key;
    struct buf text = {0};
    struct error cause;
    if (flag->role == ROLE_PORT) {
        put_listener(settings, value, &text);
        key = AMQP_LISTENER;
        value = (const char *)text.data;
    } else if (flag->role == ROLE_SEED) {
        buf_printf(&text, PLACE_SEEDS "%zu", number);
        key = (const char *)text.data;
    } else if (flag->role == ROLE_SET) {
        if (!strchr(value, '='))
            return error_set(error, 0, "--set needs KEY=VALUE, not '%.200s'", value);
        buf_printf(&text, "%.*s", (int)strcspn(value, "= "), value);
        key = (const char *)text.data;
        value = strchr(value, '=') + 1;
        value += strspn(value, " ");
    }
    bool ok = !key || settings_set(settings, SETTINGS_FLAG, key, value, &cause) ||
              error_set(error, 0, "%s: %s", flag->name, cause.text);
    buf_deinit(&text);
    return ok;
}

static bool read_if_present(struct settings *settings, const char *path, struct error *error)
{
    return (access(path, F_OK) != 0 && errno == ENOENT) || settings_read_file(settings, path, error);
}

/* The flags are known to be well formed. */
static bool read_files(const char *const *words, struct settings *settings, struct error *error)
{
    bool named = false;
    const char *value;
    for (const struct flag *flag; *words && (flag = next_flag(&words, &value, error));) {
        named |= flag->role == ROLE_FILE;
        if (flag->role == ROLE_FILE && !settings_read_file(settings, value, error))
            return false;
    }
    return named ||
           (read_if_present(settings, DEFAULT_FILE, error) && read_if_present(settings, DEFAULT_FOLDER, error));
}

bool flags_read(const char *const *words, const char *const *environment, struct settings *settings,
                enum flags_action *action, struct error *error)
{
    const char *value;
    const struct flag *flag;
    *action = FLAGS_RUN;
    for (const char *const *rest = words; *rest;) {
        if (!(flag = next_flag(&rest, &value, error)))
            return false;
        if (flag->role == ROLE_ACTION)
            *action = flag->action;
    }
    if (*action != FLAGS_RUN && *action != FLAGS_CHECK)
        return true;
    if (!read_files(words, settings, error) || !settings_read_environment(settings, environment, error))
        return false;
    for (size_t number = 1; *words; number++) {
        if (!(flag = next_flag(&words, &value, error)) || !apply(flag, value, number, settings, error))
            return false;
    }
    return place_complete(settings, error);
}
