#include "broker/node/place.h"

#include "broker/node/files.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

static bool set_and_free(struct settings *settings, const char *key, struct buf *value, struct error *error)
{
    bool ok = settings_set(settings, SETTINGS_FLAG, key, (const char *)value->data, error);
    buf_deinit(value);
    return ok;
}

static bool name_valid(const char *name)
{
    size_t length = strspn(name, NAME_LETTERS);
    if (!length || name[0] == '.' || name[length] != '@' || strlen(name) > UINT8_MAX)
        return false;
    const char *host = name + length + 1;
    /* One colon would be a port, which has its own setting. An IPv6 address has more. */
    bool port = strchr(host, ':') && strchr(host, ':') == strrchr(host, ':');
    return *host && !host[strspn(host, NAME_LETTERS ":[]%")] && !port;
}

static bool complete_name(struct settings *settings, struct error *error)
{
    const char *given = settings_text(settings, "node.name");
    char host[HOST_NAME_MAX + 1] = "localhost";
    gethostname(host, sizeof host - 1);
    struct buf name = {0};
    buf_printf(&name, "%s", given ? given : "warren");
    if (!given || !strchr(given, '@'))
        buf_printf(&name, "@%s", host);
    if (!set_and_free(settings, "node.name", &name, error))
        return false;
    given = settings_text(settings, "node.name");
    return name_valid(given) ||
           error_set(error, 0, "the node's name must be NAME@HOST, of letters, digits, '_', '-' and '.', not '%.300s'",
                     given);
}

static bool complete_data_dir(struct settings *settings, struct error *error)
{
    const char *name = settings_text(settings, "node.name"), *base = getenv("XDG_DATA_HOME");
    struct buf path = {0};
    if (base && *base == '/')
        buf_printf(&path, "%s", base);
    else if (!files_in_home(".local/share", &path, error))
        return false;
    buf_printf(&path, "/warren/%.*s", (int)strcspn(name, "@"), name);
    return set_and_free(settings, "node.data_dir", &path, error);
}

bool place_lacks_pods(const struct settings *settings)
{
    struct setting seed;
    return !strstr(settings_text(settings, "cluster_formation.peer_discovery_backend"), "classic_config") &&
           !settings_next(settings, PLACE_SEEDS, &(size_t){0}, &seed);
}

/* A StatefulSet's pods have the hosts SET-0.DOMAIN, SET-1.DOMAIN and so on, so Kubernetes need not be asked. */
static bool complete_seeds(struct settings *settings, struct error *error)
{
    const char *host = strchr(settings_text(settings, "node.name"), '@') + 1, *domain = host + strcspn(host, ".");
    const char *dash = memrchr(host, '-', (size_t)(domain - host));
    const char *named = settings_text(settings, "cluster_formation.k8s.seed_node");
    uint64_t own;
    if (!place_lacks_pods(settings))
        return true;
    if (named)
        return settings_set(settings, SETTINGS_FLAG, PLACE_SEEDS "1", named, error);
    if (!dash || !slice_to_u64(slice_of(dash + 1, (size_t)(domain - dash - 1)), &own))
        return true;
    uint64_t first = settings_number(settings, "cluster_formation.k8s.ordinal_start");
    uint64_t count = max_u64(1, settings_number(settings, "cluster_formation.target_cluster_size_hint"));
    bool ok = true;
    for (uint64_t i = 0; ok && i < count; i++) {
        struct buf seed = {0};
        char key[sizeof PLACE_SEEDS "18446744073709551615"];
        snprintf(key, sizeof key, PLACE_SEEDS "%" PRIu64, i + 1);
        buf_printf(&seed, "%.*s-%" PRIu64 "%s:%u", (int)(dash - host), host, first + i, domain,
                   place_cluster_port(settings));
        ok = set_and_free(settings, key, &seed, error);
    }
    return ok;
}

uint16_t place_cluster_port(const struct settings *settings)
{
    uint64_t port = settings_number(settings, "distribution.listener.port_range.min");
    return (uint16_t)(port ? port : settings_number(settings, "distribution.listener.port"));
}

bool place_complete(struct settings *settings, struct error *error)
{
    struct buf cookie = {0};
    return complete_name(settings, error) && complete_seeds(settings, error) &&
           (settings_given(settings, "node.data_dir") || complete_data_dir(settings, error)) &&
           (settings_given(settings, "node.cookie_file") ||
            (files_in_home(PLACE_COOKIE, &cookie, error) &&
             set_and_free(settings, "node.cookie_file", &cookie, error)));
}
