#include "broker/bridge/contexts.h"

#include <openssl/ssl.h>
#include <stdlib.h>

enum { SHARED_MS = 1000 };

struct context {
    struct buf key;
    SSL_CTX *tls;
    struct error failure;
};

void contexts_deinit(struct contexts *contexts)
{
    size_t at = 0;
    for (struct context *context; (context = map_next(&contexts->recent, &at));) {
        SSL_CTX_free(context->tls);
        buf_deinit(&context->key);
        free(context);
    }
    map_deinit(&contexts->recent);
    timer_stop(&contexts->expiry);
    *contexts = (struct contexts){0};
}

static void on_expiry(struct timer *timer)
{
    contexts_deinit(CONTAINER_OF(timer, struct contexts, expiry));
}

SSL_CTX *contexts_get(struct contexts *contexts, struct loop *loop, const struct client_tls *options,
                      struct error *error)
{
    struct buf key = {0};
    buf_printf(&key, "%s%c%s%c%s%c%s%c%d", options->cacertfile, 0, options->certfile, 0, options->keyfile, 0,
               options->password, 0, options->insecure);
    struct context *context = map_get(&contexts->recent, buf_slice(&key));
    if (context) {
        buf_deinit(&key);
    } else {
        context = xmalloc(sizeof *context);
        *context = (struct context){.key = key};
        context->tls = client_tls_context(options, &context->failure);
        map_put(&contexts->recent, buf_slice(&context->key), context);
    }
    if (!timer_pending(&contexts->expiry))
        timer_start(loop, &contexts->expiry, SHARED_MS, on_expiry);
    if (context->tls)
        SSL_CTX_up_ref(context->tls);
    else
        *error = context->failure;
    return context->tls;
}
