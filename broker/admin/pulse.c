#include "broker/admin/pulse.h"

#include "broker/admin/envelope.h"

enum { PING_INTERVAL_MS = 50, PING_TIMEOUT_MS = 60000 };

/* All that counts is that the ping is no longer pending. */
static void on_pong(UNUSED struct rpc_call *call, UNUSED const struct error *error, UNUSED struct slice reply)
{
}

/* The member's own, or else the one that has been idle longest. */
static struct beat *beat_of(struct pulse *pulse, uint64_t node)
{
    struct beat *spare = pulse->beats;
    for (struct beat *beat = pulse->beats; beat < pulse->beats + COUNT_OF(pulse->beats); beat++) {
        if (beat->node == node)
            return beat;
        if (beat->sent_ms < spare->sent_ms)
            spare = beat;
    }
    rpc_abandon(&spare->ping);
    *spare = (struct beat){.ping.done = on_pong, .node = node};
    return spare;
}

bool pulse_lost(struct pulse *pulse, struct loop *loop, struct cluster *cluster, uint64_t node)
{
    if (node == cluster_self(cluster))
        return false;
    if (!cluster_link(cluster, node))
        return true;
    struct beat *beat = beat_of(pulse, node);
    uint64_t age_ms = loop_now_ms(loop) - beat->sent_ms;
    if (beat->ping.pending || age_ms < PING_INTERVAL_MS)
        return age_ms >= PULSE_PATIENCE_MS;
    struct buf body = {0};
    json_t *arguments = json_object();
    envelope_put_order(&(struct admin_order){operation_find("ping"), arguments, .local = true}, &body);
    beat->sent_ms = loop_now_ms(loop);
    rpc_send(cluster, node, RPC_ADMIN, buf_slice(&body), PING_TIMEOUT_MS, &beat->ping);
    json_decref(arguments);
    buf_deinit(&body);
    return false;
}

void pulse_deinit(struct pulse *pulse)
{
    for (size_t i = 0; i < COUNT_OF(pulse->beats); i++)
        rpc_abandon(&pulse->beats[i].ping);
}
