#include "cluster/rebirth.h"

#include "cluster/seeking.h"
#include "cluster/sessions.h"

#include <stdlib.h>

enum { RETRY_MS = 1000 };

struct rebirth {
    struct cluster *cluster;
    struct identity next;
    struct timer step;
};

uint64_t rebirth_random_id(struct cluster *cluster)
{
    uint64_t id = 0;
    while (!id)
        loop_random(cluster->loop, &id, sizeof id);
    return id;
}

struct identity rebirth_founder(struct cluster *cluster)
{
    uint64_t node = rebirth_random_id(cluster);
    return (struct identity){.node = node,
                             .incarnation = cluster->identity.incarnation,
                             .cluster = rebirth_random_id(cluster),
                             .standing = STANDING_FOUNDING};
}

void rebirth_free(struct cluster *cluster)
{
    if (cluster->rebirth)
        timer_stop(&cluster->rebirth->step);
    free(cluster->rebirth);
    cluster->rebirth = NULL;
}

static void retry(struct rebirth *rebirth, const struct error *error, void (*step)(struct timer *timer))
{
    cluster_set_problem(rebirth->cluster, error->text);
    timer_start(rebirth->cluster->loop, &rebirth->step, RETRY_MS, step);
}

static void take_identity(struct timer *timer)
{
    struct rebirth *rebirth = CONTAINER_OF(timer, struct rebirth, step);
    struct cluster *cluster = rebirth->cluster;
    if (rebirth->next.wiping)
        cluster_tell_blank(cluster);
    rebirth->next.wiping = false;
    struct error error;
    /* The second reset drops the transactions that were submitted during the wipe. */
    if (!replica_reset(cluster->db, rebirth->next.node, &error) ||
        !replica_set_ram(cluster->db, rebirth->next.ram, &error) ||
        !identity_save(cluster->data_dir, &rebirth->next, &error)) {
        retry(rebirth, &error, take_identity);
        return;
    }
    cluster->identity = rebirth->next;
    rebirth_free(cluster);
    cluster_set_problem(cluster, "");
    if (cluster->identity.standing == STANDING_FOUNDING)
        replica_found(cluster->db);
    peers_readdress(cluster);
    cluster_review(cluster);
}

static void empty_tables(struct timer *timer)
{
    struct rebirth *rebirth = CONTAINER_OF(timer, struct rebirth, step);
    struct cluster *cluster = rebirth->cluster;
    struct error error;
    seeking_stop(cluster);
    sessions_reset(cluster);
    if (replica_reset(cluster->db, rebirth->next.node, &error))
        timer_start(cluster->loop, &rebirth->step, 1, take_identity);
    else
        retry(rebirth, &error, empty_tables);
}

/* The review closes the clients and the links. */
static void start(struct cluster *cluster, const struct identity *next)
{
    struct rebirth *rebirth = cluster->rebirth = xmalloc(sizeof *rebirth);
    *rebirth = (struct rebirth){.cluster = cluster, .next = *next};
    cluster->members_changed = true;
    cluster_review(cluster);
    timer_start(cluster->loop, &rebirth->step, 1, empty_tables);
}

bool rebirth_begin(struct cluster *cluster, const struct identity *next, struct error *error)
{
    if (cluster->rebirth)
        return error_set(error, 0, "this node is already changing cluster");
    struct identity marked = *next;
    marked.wiping = cluster->identity.standing != STANDING_BLANK;
    if (!identity_save(cluster->data_dir, &marked, error))
        return false;
    start(cluster, &marked);
    return true;
}

void rebirth_resume(struct cluster *cluster)
{
    start(cluster, &cluster->identity);
}
