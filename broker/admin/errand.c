#include "broker/admin/errand.h"

#include "broker/admin/copies.h"
#include "broker/admin/values.h"
#include "broker/amqp/reply.h"

#include <stdlib.h>

static void release(void *state)
{
    struct errand *errand = state;
    session_close(errand->session);
    buf_deinit(&errand->arguments);
    free(errand);
}

void errand_fail(struct errand *errand, const struct error *error)
{
    if (error->code == REPLY_ACCESS_REFUSED)
        request_refuse(errand->request, FAULT_DENIED, "%s", error->text);
    else
        copies_fail(errand->request, error);
}

static void on_open(void *owner, const struct error *error)
{
    struct errand *errand = owner;
    if (error) {
        request_refuse(errand->request, FAULT_DENIED, "%s", error->text);
        return;
    }
    errand->channel = channel_new(errand->session, 1, errand->ops, errand);
    errand->next(errand->request);
}

static void on_evict(void *owner, const struct error *error)
{
    errand_fail(owner, error);
}

static void on_resume(void *owner)
{
    struct errand *errand = owner;
    if (errand->held_back)
        errand->next(errand->request);
}

void errand_start(struct request *request, const struct channel_ops *ops, operation_step *next)
{
    static const struct session_ops session_ops = {.on_open = on_open, .on_evict = on_evict, .on_resume = on_resume};
    struct errand *errand = request->state = xmalloc(sizeof *errand);
    *errand = (struct errand){.request = request, .ops = ops, .next = next};
    const char *actor = request->order.actor ? request->order.actor : request->order.operation->name;
    errand->session =
        session_new(request->broker->sessions, &(struct session_options){.name = slice_from(actor),
                                                                         .user = request_text(request, "as"),
                                                                         .trusted = !request_argument(request, "as"),
                                                                         .hidden = true,
                                                                         .ops = &session_ops,
                                                                         .owner = errand});
    request->release = release;
    if (value_to_table(request_argument(request, "arguments"), &errand->arguments))
        session_open(errand->session, request_text(request, "vhost"));
    else
        request_refuse(request, FAULT_USAGE, "<arguments> cannot be a field table");
}
