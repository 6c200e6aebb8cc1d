#include "cluster/seeking.h"

#include "cluster/admission.h"
#include "cluster/rebirth.h"

#include <stdlib.h>

enum { FIRST_PAUSE_MS = 10, LAST_PAUSE_MS = 500 };

struct seeking {
    struct cluster *cluster;
    struct application application;
    struct timer pause;
    uint64_t pause_ms;
    bool ram;
    /* What this round has found. */
    bool first_is_self, cluster_exists;
    struct error obstacle;
    size_t at, count;
    struct cluster_address seeds[];
};

void seeking_stop(struct cluster *cluster)
{
    struct seeking *seeking = cluster->seeking;
    if (!seeking)
        return;
    rpc_abandon(&seeking->application.call);
    timer_stop(&seeking->pause);
    free(seeking);
    cluster->seeking = NULL;
}

static void ask_seed(struct seeking *seeking)
{
    admission_apply(seeking->cluster, &seeking->seeds[seeking->at], seeking->ram, &seeking->application);
}

static void begin_round(struct timer *timer)
{
    struct seeking *seeking = CONTAINER_OF(timer, struct seeking, pause);
    /* An operator's join or reset has the node for now. */
    if (seeking->cluster->moving) {
        timer_start(seeking->cluster->loop, &seeking->pause, LAST_PAUSE_MS, begin_round);
        return;
    }
    seeking->at = 0;
    seeking->first_is_self = seeking->cluster_exists = false;
    seeking->obstacle.text[0] = '\0';
    ask_seed(seeking);
}

static void end_round(struct seeking *seeking)
{
    struct cluster *cluster = seeking->cluster;
    if (seeking->first_is_self && !seeking->cluster_exists) {
        struct identity founder = rebirth_founder(cluster);
        if (rebirth_begin(cluster, &founder, &seeking->obstacle)) {
            log_info(cluster->log, "founding a cluster: this node is the first listed, and no other is in one");
            return;
        }
    }
    cluster_set_problem(cluster, seeking->obstacle.text);
    timer_start(cluster->loop, &seeking->pause, seeking->pause_ms, begin_round);
    seeking->pause_ms = min_u64(2 * seeking->pause_ms, LAST_PAUSE_MS);
}

static void on_answer(struct application *application, enum admission_answer answer, const struct error *error)
{
    if (answer == ADMISSION_GRANTED)
        return;
    struct seeking *seeking = CONTAINER_OF(application, struct seeking, application);
    bool telling = answer == ADMISSION_REFUSED || error->code == RPC_WRONG_COOKIE;
    if (answer == ADMISSION_SELF)
        seeking->first_is_self |= seeking->at == 0;
    else if (!seeking->obstacle.text[0] || (telling && !seeking->cluster_exists))
        seeking->obstacle = *error;
    seeking->cluster_exists |= answer == ADMISSION_REFUSED;
    if (++seeking->at < seeking->count)
        ask_seed(seeking);
    else
        end_round(seeking);
}

void seeking_start(struct cluster *cluster, const struct cluster_config *config)
{
    size_t seeds_bytes = config->seed_count * sizeof config->seeds[0];
    struct seeking *seeking = cluster->seeking = xcalloc(1, sizeof *seeking + seeds_bytes);
    seeking->cluster = cluster;
    seeking->application.done = on_answer;
    seeking->pause_ms = FIRST_PAUSE_MS;
    seeking->ram = config->ram;
    seeking->count = config->seed_count;
    memcpy(seeking->seeds, config->seeds, seeds_bytes);
    timer_start(cluster->loop, &seeking->pause, 0, begin_round);
}
