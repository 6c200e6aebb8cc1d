#include "broker/http/gate.h"

#include "broker/admin/values.h"
#include "broker/auth/document.h"
#include "broker/auth/users.h"
#include "broker/http/roles.h"
#include "common/log_gate.h"
#include "common/map.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

enum { TOKEN_WORDS = 3, MAX_LOGINS = 10000, MS_PER_MINUTE = 60 * 1000, HOST_BYTES = 256 };

struct browser_login {
    struct list link;
    char token[TOKEN_WORDS * 16 + 1];
    json_t *user;
    uint64_t ends_ms;
    bool loopback; /* Its user may not have been allowed in from elsewhere. */
};

struct gate {
    const struct node *node;
    struct map logins; /* By token. */
    struct list oldest_first;
};

struct gate *gate_new(const struct node *node)
{
    struct gate *gate = xmalloc(sizeof *gate);
    *gate = (struct gate){.node = node};
    list_init(&gate->oldest_first);
    return gate;
}

static void forget(struct gate *gate, struct browser_login *login)
{
    map_remove(&gate->logins, slice_from(login->token));
    list_remove(&login->link);
    json_decref(login->user);
    free(login);
}

static void keep_at_most(struct gate *gate, size_t count)
{
    for (struct list *link; gate->logins.count > count && (link = list_pop(&gate->oldest_first));)
        forget(gate, CONTAINER_OF(link, struct browser_login, link));
}

void gate_free(struct gate *gate)
{
    keep_at_most(gate, 0);
    map_deinit(&gate->logins);
    free(gate);
}

static bool header_is(const struct http_call *http, const char *name, const char *value)
{
    return http_header(http, name) && strcasecmp(http_header(http, name), value) == 0;
}

bool gate_cross_site(const struct http_call *http)
{
    if (http_header(http, "Sec-Fetch-Site"))
        return !header_is(http, "Sec-Fetch-Site", "same-origin") && !header_is(http, "Sec-Fetch-Site", "none");
    const char *origin = http_header(http, "Origin"), *host = origin ? strstr(origin, "://") : NULL;
    return origin && !(host && header_is(http, "Host", host + strlen("://")));
}

/* Any site can point its own name at 127.0.0.1. Its page then calls from loopback, but under that name. */
static bool from_loopback(const struct api_call *call)
{
    const char *header = http_header(call->http, "Host");
    if (!call->http->peer.loopback || !header || *header == '[')
        return call->http->peer.loopback;
    char host[HOST_BYTES], own[HOST_BYTES] = "";
    snprintf(host, sizeof host, "%.*s", (int)strcspn(header, ":"), header);
    gethostname(own, sizeof own - 1);
    const char *last_label = strrchr(host, '.');
    return inet_pton(AF_INET, host, &(struct in_addr){0}) == 1 || !last_label ||
           strcasecmp(last_label, ".localhost") == 0 || strcasecmp(host, own) == 0 ||
           strcasecmp(host, strchr(settings_text(call->api->node->settings, "node.name"), '@') + 1) == 0;
}

void gate_refuse(struct api_call *call, const char *reason)
{
    log_gated(&call->api->node->client_logs.logins, LOG_LEVEL_WARNING, "HTTP access denied from %s: user '%.*s' - %s",
              call->http->peer.host, SLICE_ARGS(document_text(call->user, "name")), reason);
    api_refuse(call, STATUS_UNAUTHORISED, "%s", reason);
}

static void refuse_password(struct api_call *call)
{
    api_fail(call, STATUS_UNAUTHORISED, "not_authorized", "Not_Authorized");
}

void gate_refuse_login(struct api_call *call, const struct error *cause)
{
    log_gated(&call->api->node->client_logs.logins, LOG_LEVEL_WARNING, "HTTP access denied from %s: %s",
              call->http->peer.host, cause->text);
    struct slice text = slice_from(cause->text), ending = SLICE(LOGIN_LOOPBACK_ONLY);
    if (text.size > ending.size && slice_equal(slice_of(text.data + text.size - ending.size, ending.size), ending))
        api_refuse(call, STATUS_UNAUTHORISED, "User can only log in via localhost");
    else
        refuse_password(call);
}

/* Browsers send a host's cookies to all its ports, and each port may be another node. */
static void put_cookie_name(const struct http_call *http, struct buf *out)
{
    buf_printf(out, "warren_%u=", http->port);
}

static struct browser_login *find_login(const struct api_call *call)
{
    struct buf name = {0};
    put_cookie_name(call->http, &name);
    struct browser_login *login = NULL;
    for (const char *at = http_header(call->http, "Cookie"); at && !login && (at = strstr(at, (char *)name.data));) {
        at += name.size;
        login = map_get(&call->api->gate->logins, slice_of(at, strcspn(at, "; ")));
    }
    buf_deinit(&name);
    return login;
}

static json_t *find_user(const struct api_call *call, struct slice name)
{
    return user_find(cluster_db(call->api->node->cluster), name);
}

/* A new reference, or NULL. */
static json_t *user_of_cookie(const struct api_call *call)
{
    const struct browser_login *login = find_login(call);
    if (!login || loop_now_ms(call->api->node->loop) >= login->ends_ms || (login->loopback && !from_loopback(call)))
        return NULL;
    json_t *user = find_user(call, document_text(login->user, "name"));
    if (json_equal(json_object_get(user, "password_hash"), json_object_get(login->user, "password_hash")))
        return user;
    json_decref(user);
    return NULL;
}

static void check_tags(struct api_call *call)
{
    if (roles_manage(call->user))
        call->admitted(call);
    else
        gate_refuse(call, "Not management user");
}

static void on_authenticated(struct api_call *call)
{
    call->user = find_user(call, api_field(call, "username"));
    check_tags(call);
}

/* By the fields `username` and `password`. */
static void authenticate(struct api_call *call)
{
    const json_t *name = json_object_get(call->fields, "username");
    if (!value_is_name(name) || !json_string_length(name) ||
        !value_is_text(json_object_get(call->fields, "password"))) {
        refuse_password(call);
        return;
    }
    api_set(call, "remote", json_boolean(!from_loopback(call)));
    api_run(call, "authenticate_user", on_authenticated);
}

static void read_basic(struct api_call *call, const char *encoded)
{
    struct buf plain = {0};
    const char *colon =
        value_from_base64(slice_from(encoded), &plain) && plain.size ? memchr(plain.data, ':', plain.size) : NULL;
    if (colon) {
        size_t name_size = (size_t)(colon - (const char *)plain.data);
        api_set(call, "username", json_stringn((const char *)plain.data, name_size));
        api_set(call, "password", json_stringn(colon + 1, plain.size - name_size - 1));
    }
    buf_deinit(&plain);
}

void gate_admit(struct api_call *call, api_step *next)
{
    const char *authorization = http_header(call->http, "Authorization");
    /* A page's own script is never given the browser's password prompt, nor a password that the browser remembers. */
    bool scripted = header_is(call->http, "X-Requested-With", "warren-ui");
    call->admitted = next;
    if (!scripted && authorization && strncasecmp(authorization, "Basic ", strlen("Basic ")) == 0) {
        read_basic(call, authorization + strlen("Basic "));
        authenticate(call);
    } else if ((call->user = user_of_cookie(call))) {
        check_tags(call);
    } else {
        if (!scripted)
            http_set_header(call->http, "WWW-Authenticate", "Basic realm=\"Warren\"");
        api_refuse(call, STATUS_UNAUTHORISED, "Not logged in");
    }
}

void gate_whoami(struct api_call *call)
{
    api_answer(call, json_pack("{so so}", "name", json_deep_copy(json_object_get(call->user, "name")), "tags",
                               json_deep_copy(json_object_get(call->user, "tags"))));
}

/* With no Path, the cookie goes to the API alone, under whatever prefix a proxy shows it. */
static void set_cookie(struct api_call *call, const char *token, uint64_t life_ms)
{
    struct buf cookie = {0};
    put_cookie_name(call->http, &cookie);
    buf_printf(&cookie, "%s; Max-Age=%" PRIu64 "; HttpOnly; SameSite=Strict%s", token, life_ms / 1000,
               call->http->secure || header_is(call->http, "X-Forwarded-Proto", "https") ? "; Secure" : "");
    http_set_header(call->http, "Set-Cookie", (const char *)cookie.data);
    buf_deinit(&cookie);
}

static void end_login(struct api_call *call)
{
    struct browser_login *login = find_login(call);
    if (login)
        forget(call->api->gate, login);
}

static void begin_login(struct api_call *call)
{
    struct gate *gate = call->api->gate;
    uint64_t life_ms = settings_number(gate->node->settings, "management.login_session_timeout") * MS_PER_MINUTE;
    uint64_t random[TOKEN_WORDS];
    loop_random(gate->node->loop, random, sizeof random);
    end_login(call);
    keep_at_most(gate, MAX_LOGINS - 1);
    struct browser_login *login = xmalloc(sizeof *login);
    *login = (struct browser_login){.user = json_incref(call->user),
                                    .ends_ms = loop_now_ms(gate->node->loop) + life_ms,
                                    .loopback = from_loopback(call)};
    snprintf(login->token, sizeof login->token, "%016" PRIx64 "%016" PRIx64 "%016" PRIx64, random[0], random[1],
             random[2]);
    map_put(&gate->logins, slice_from(login->token), login);
    list_push(&gate->oldest_first, &login->link);
    set_cookie(call, login->token, life_ms);
    gate_whoami(call);
}

void gate_log_in(struct api_call *call)
{
    if (json_object_get(call->http->query, "password")) {
        api_refuse(call, STATUS_BAD_REQUEST, "a password belongs in the body, not in the address");
        return;
    }
    call->admitted = begin_login;
    authenticate(call);
}

void gate_show_login(struct api_call *call)
{
    call->user = user_of_cookie(call);
    if (roles_manage(call->user))
        gate_whoami(call);
    else
        api_answer(call, json_null());
}

void gate_log_out(struct api_call *call)
{
    end_login(call);
    set_cookie(call, "", 0);
    api_conclude(call, STATUS_NO_CONTENT);
}
