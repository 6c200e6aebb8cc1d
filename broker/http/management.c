#include "broker/http/management.h"

#include "broker/http/api.h"
#include "broker/ui/assets.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

enum { REPLIES_PER_WATERMARK = 4 };

struct management {
    struct node *node;
    struct api *api;
    struct slice prefix; /* Of every path, without a last slash. */
    struct http_server *servers[FRONT_HTTP_LISTENERS];
};

static void serve_asset(struct http_call *call, const struct ui_asset *asset)
{
    char tag[sizeof "\"0123456789abcdef\""];
    snprintf(tag, sizeof tag, "\"%016" PRIx64 "\"", XXH3_64bits(asset->body.data, asset->body.size));
    http_set_header(call, "ETag", tag);
    http_set_header(call, "Cache-Control", "no-cache");
    http_set_header(call, "Content-Security-Policy", UI_CONTENT_SECURITY_POLICY);
    http_set_header(call, "Referrer-Policy", "same-origin");
    const char *known = http_header(call, "If-None-Match");
    if (known && strstr(known, tag)) {
        http_reply(call, STATUS_NOT_MODIFIED, NULL, NULL);
        return;
    }
    struct buf body = {0};
    buf_put(&body, asset->body);
    http_reply(call, STATUS_OK, asset->content_type, &body);
}

/* The UI's addresses are relative, so its own must end in a slash. */
static void redirect_to_ui(const struct management *management, struct http_call *call)
{
    struct buf location = {0};
    buf_printf(&location, "%.*s/", SLICE_ARGS(management->prefix));
    http_set_header(call, "Location", (const char *)location.data);
    buf_deinit(&location);
    http_reply(call, STATUS_MOVED, NULL, NULL);
}

static void on_call(void *owner, struct http_call *call)
{
    const struct management *management = owner;
    bool inside = slice_starts_with(slice_from(call->path), management->prefix);
    const char *path = call->path + (inside ? management->prefix.size : 0);
    const char *hsts = settings_text(management->node->settings, "management.hsts.policy");
    if (hsts)
        http_set_header(call, "Strict-Transport-Security", hsts);
    struct ui_asset asset;
    if (inside && api_serve(management->api, call, path))
        return;
    if (inside ? !*path : strcmp(path, "/") == 0)
        redirect_to_ui(management, call);
    else if (inside && strcmp(call->method, "GET") == 0 && ui_asset(slice_from(path), &asset))
        serve_asset(call, &asset);
    else
        http_reply(call, STATUS_NOT_FOUND, NULL, NULL);
}

static void on_scrape(void *owner, struct http_call *call)
{
    const struct management *management = owner;
    bool metrics = strcmp(call->path, "/metrics") == 0 || slice_starts_with(slice_from(call->path), SLICE("/metrics/"));
    call->open = !settings_is(management->node->settings, "prometheus.authentication.enabled", "true");
    if (!metrics || !api_serve(management->api, call, call->path))
        http_reply(call, STATUS_NOT_FOUND, NULL, NULL);
}

static bool reload_tls(void *owner, struct error *error)
{
    struct management *management = owner;
    for (size_t i = 0; i < COUNT_OF(management->servers); i++) {
        if (management->servers[i] && !http_server_reload_tls(management->servers[i], error))
            return false;
    }
    return true;
}

static struct http_server *open_port(struct management *management, const struct front_listener *listener,
                                     struct error *error)
{
    struct node *node = management->node;
    const struct settings *settings = node->settings;
    struct http_limits limits = {
        .body_bytes = settings_number(settings, "management.http.max_body_size"),
        .replies_bytes = node->alarm_limits.bytes[ALARM_MEMORY] / REPLIES_PER_WATERMARK,
        .request_ms = settings_number(settings, listener->tls ? "management.ssl.request_timeout"
                                                              : "management.tcp.request_timeout"),
        .idle_ms =
            settings_number(settings, listener->tls ? "management.ssl.idle_timeout" : "management.tcp.idle_timeout")};
    return http_server_new(&(struct http_options){.loop = node->loop,
                                                  .net = node->net,
                                                  .address = front_host(listener),
                                                  .port = listener->address.port,
                                                  .tls = listener->tls ? &node->front.https : NULL,
                                                  .limits = limits,
                                                  .on_call = listener->metrics_only ? on_scrape : on_call,
                                                  .owner = management},
                           error);
}

/* A second broker on a machine has moved its AMQP port, and may never have heard of this one. */
static bool dispensable(const struct settings *settings, const struct front_listener *listener)
{
    return !listener->tls && !listener->metrics_only && !settings_given(settings, "management.tcp.port") &&
           !settings_given(settings, "management.listener.port") &&
           !settings_is(settings, "listeners.tcp.default", "5672");
}

struct management *management_new(struct node *node, struct admin *admin, struct error *error)
{
    const char *prefix = settings_text(node->settings, "management.path_prefix");
    struct buf path = {0};
    buf_printf(&path, "%s%s", prefix && *prefix != '/' ? "/" : "", prefix ? prefix : "");
    while (path.size && path.data[path.size - 1] == '/')
        path.size--;
    struct management *management = xmalloc(sizeof *management);
    *management =
        (struct management){.node = node, .api = api_new(node, admin), .prefix = slice_copy(buf_slice(&path))};
    buf_deinit(&path);
    node->https = (struct node_https){management, reload_tls};
    for (size_t i = 0; i < node->front.http_count; i++) {
        management->servers[i] = open_port(management, &node->front.http[i], error);
        if (!management->servers[i] && dispensable(node->settings, &node->front.http[i])) {
            log_warning(&node->log, "there is no HTTP API or web UI until --http-port names a free port: %s",
                        error->text);
        } else if (!management->servers[i]) {
            management_free(management);
            return NULL;
        }
    }
    return management;
}

void management_free(struct management *management)
{
    if (!management)
        return;
    management->node->https = (struct node_https){0};
    api_free(management->api);
    for (size_t i = 0; i < COUNT_OF(management->servers); i++)
        http_server_free(management->servers[i]);
    slice_free(management->prefix);
    free(management);
}
