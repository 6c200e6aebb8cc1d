#include "broker/http/prometheus.h"

static void join_parts(struct job *job)
{
    struct api_call *call = CONTAINER_OF(job, struct api_call, job);
    operation_find("metrics")->print(call->result, &call->text);
    json_decref(call->result);
    call->result = NULL;
}

static void send_text(struct job *job)
{
    struct api_call *call = CONTAINER_OF(job, struct api_call, job);
    api_send(call, STATUS_OK, "text/plain; version=0.0.4; charset=utf-8", &call->text);
}

/* The text may have a million lines, so it is put together off the loop. */
static void on_scraped(struct api_call *call)
{
    call->job = (struct job){.work = join_parts, .done = send_text};
    worker_submit(call->api->worker, &call->job);
}

void serve_metrics(struct api_call *call)
{
    struct buf families = {0};
    const json_t *asked = json_object_get(call->http->query, "family");
    for (size_t i = 0; i < json_array_size(asked); i++)
        buf_printf(&families, "%s ", json_string_value(json_array_get(asked, i)));
    api_set(call, "family", json_string(families.size ? (const char *)families.data : ""));
    buf_deinit(&families);
    json_t *vhosts = json_object_get(call->http->query, "vhost");
    api_set(call, "vhosts", vhosts ? json_copy(vhosts) : json_array());
    api_run(call, "metrics", on_scraped);
}
