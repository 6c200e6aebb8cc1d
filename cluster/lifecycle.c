#include "cluster/admission.h"
#include "cluster/calls.h"
#include "cluster/greeting.h"
#include "cluster/operations.h"
#include "cluster/rebirth.h"
#include "cluster/seeking.h"
#include "cluster/sessions.h"

#include <stdlib.h>

enum {
    DEFAULT_SILENCE_MS = 2000,
    /* How long a node that has started waits for a majority before it serves without one. */
    LONELY_TICKS = 2 * SILENCE_TICKS,
};

void cluster_set_problem(struct cluster *cluster, const char *text)
{
    if (strcmp(cluster->problem.text, text) == 0)
        return;
    error_set(&cluster->problem, 0, "%s", text);
    if (text[0])
        log_warning(cluster->log, "%s", text);
}

static bool save_identity(struct cluster *cluster)
{
    struct error error;
    bool saved = identity_save(cluster->data_dir, &cluster->identity, &error);
    if (!saved && !cluster->identity_unsaved)
        log_error(cluster->log, "%s", error.text);
    cluster->identity_unsaved = !saved;
    return saved;
}

static void explain_standing(struct cluster *cluster)
{
    if (cluster->identity.standing == STANDING_FORGOTTEN)
        cluster_set_problem(cluster, refusal_text(REFUSAL_FORGOTTEN));
    else if (cluster->identity.standing == STANDING_OUTDATED)
        cluster_set_problem(cluster, refusal_text(REFUSAL_OUTDATED));
}

void cluster_cast_out(struct cluster *cluster, enum standing standing)
{
    if (!cluster_in_good_standing(cluster))
        return;
    cluster->identity.standing = standing;
    save_identity(cluster);
    if (!cluster->moving)
        explain_standing(cluster);
    cluster->members_changed = true;
    cluster_review(cluster);
}

/* Keeps the identity in step with the tables. */
static void review_identity(struct cluster *cluster)
{
    struct identity *identity = &cluster->identity;
    if (census_gone(&cluster->census, identity->node))
        cluster_cast_out(cluster, STANDING_FORGOTTEN);
    if (!cluster_own_entry(cluster) || !replica_status(cluster->db)->trusted)
        return;
    struct contacts contacts;
    cluster_list_contacts(cluster, &contacts);
    if (contacts_equal(&contacts, &identity->peers))
        return;
    identity->peers = contacts;
    if (identity->standing == STANDING_FOUNDING)
        identity->standing = STANDING_MEMBER;
    save_identity(cluster);
    peers_readdress(cluster);
}

static bool may_serve_alone(const struct cluster *cluster)
{
    const struct replica_status *status = replica_status(cluster->db);
    return cluster->ticks > LONELY_TICKS && (!status->leader || status->disk_failing) && !cluster->identity.ram &&
           cluster_own_entry(cluster) && cluster_own_entry(cluster)->member.incarnation;
}

static void review_readiness(struct cluster *cluster)
{
    if (!cluster_in_good_standing(cluster)) {
        cluster_tell_ready(cluster, false);
    } else if (cluster_session(cluster)) {
        cluster_set_problem(cluster, "");
        cluster_tell_ready(cluster, true);
    } else if (!cluster->ready && !cluster->stopping && cluster->ticks > LONELY_TICKS) {
        if (!cluster->problem.text[0] && !replica_status(cluster->db)->leader && !cluster->operation)
            cluster_set_problem(cluster, "waiting for a majority of the cluster: start the missing nodes, or if they "
                                         "are lost for good, run force_boot on a disk node");
        cluster_tell_ready(cluster, may_serve_alone(cluster));
    }
}

static void review(struct task *task)
{
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, review);
    if (cluster_in_good_standing(cluster))
        review_identity(cluster);
    cluster_tell_members(cluster);
    review_readiness(cluster);
    peers_review(cluster);

    struct outlook outlook;
    peers_look(cluster, &outlook);
    if (cluster_in_good_standing(cluster))
        sessions_review(cluster, &outlook.view);
    operations_review(cluster, &outlook.view);
}

void cluster_review(struct cluster *cluster)
{
    loop_defer(cluster->loop, &cluster->review, review);
}

static void tick(struct timer *timer)
{
    struct cluster *cluster = CONTAINER_OF(timer, struct cluster, tick);
    cluster->ticks++;
    peers_tick(cluster);
    if (cluster->identity_unsaved && !cluster->rebirth)
        save_identity(cluster);
    cluster->ticked_ms = loop_now_ms(cluster->loop);
    timer_start(cluster->loop, &cluster->tick, cluster->silence_ms / SILENCE_TICKS, tick);
    cluster_review(cluster);
}

static void on_census(struct census *census)
{
    struct cluster *cluster = CONTAINER_OF(census, struct cluster, census);
    cluster->members_changed = true;
    cluster_review(cluster);
}

static void send_tables(void *owner, uint64_t node, struct slice message)
{
    const struct peer *peer = peer_find(owner, node);
    if (peer && peer->control)
        link_send(peer->control, FRAME_TABLES, message);
}

static size_t plan_seats(void *owner, struct replica_wish wishes[REPLICA_MAX_SEATS])
{
    const struct census *census = &((struct cluster *)owner)->census;
    for (size_t i = 0; i < census->count; i++)
        wishes[i] = (struct replica_wish){census->entries[i].member.id, !census->entries[i].profile.abstains};
    return census->count;
}

static void on_status(void *owner)
{
    struct cluster *cluster = owner;
    uint64_t leader = replica_status(cluster->db)->leader;
    cluster->members_changed |= leader != cluster->leader;
    cluster->leader = leader;
    cluster_review(cluster);
}

static void on_applied(void *owner)
{
    peers_catch_up(owner);
}

static bool open_tables(struct cluster *cluster, struct error *error)
{
    struct buf path = {0};
    buf_printf(&path, "%s/tables.db", cluster->data_dir);
    struct replica_options options = {.loop = cluster->loop,
                                      .log = cluster->log,
                                      .path = (const char *)path.data,
                                      .ram = cluster->identity.ram,
                                      .node = cluster->identity.node,
                                      .incarnation = cluster->identity.incarnation,
                                      .hooks = {cluster, send_tables, plan_seats, on_status, on_applied}};
    cluster->db = replica_open(&options, error);
    buf_deinit(&path);
    if (!cluster->db)
        return false;
    census_init(&cluster->census, cluster->db, on_census);
    return !cluster->identity.wiping || replica_reset(cluster->db, cluster->identity.node, error);
}

/* Half a data directory is refused: to start afresh over it would mix two clusters' data. */
static bool check_halves(const struct cluster *cluster, bool had_identity, struct error *error)
{
    bool blank = replica_status(cluster->db)->blank;
    if (!had_identity && !blank)
        return error_set(error, 0, "%s has tables but no identity file: restore it, or start with an empty directory",
                         cluster->data_dir);
    if (blank && cluster->identity.standing == STANDING_MEMBER && !cluster_has_fellows(cluster))
        return error_set(error, 0, "%s has an identity but no tables: restore them, or start with an empty directory",
                         cluster->data_dir);
    return true;
}

static bool load(struct cluster *cluster, const struct cluster_config *config, struct error *error)
{
    struct identity *identity = &cluster->identity;
    if (!identity_load(cluster->data_dir, identity, error))
        return false;
    bool had_identity = identity->node != 0;
    identity->incarnation++;
    if (identity->standing == STANDING_BLANK && !config->seed_count)
        *identity = rebirth_founder(cluster);
    else if (!had_identity)
        identity->node = rebirth_random_id(cluster);
    return open_tables(cluster, error) && check_halves(cluster, had_identity, error) &&
           identity_save(cluster->data_dir, identity, error);
}

static void start(struct cluster *cluster, const struct cluster_config *config)
{
    admission_open(cluster);
    explain_standing(cluster);
    if (cluster->identity.wiping)
        rebirth_resume(cluster);
    else if (cluster->identity.standing == STANDING_BLANK)
        seeking_start(cluster, config);
    else if (cluster->identity.standing == STANDING_FOUNDING && replica_status(cluster->db)->blank)
        replica_found(cluster->db);
    if (config->ram && cluster->identity.standing == STANDING_FOUNDING)
        log_warning(cluster->log, "starting as a disk node: a RAM node needs a cluster to join");
    peers_readdress(cluster);
    cluster->ticked_ms = loop_now_ms(cluster->loop);
    timer_start(cluster->loop, &cluster->tick, 0, tick);
}

struct cluster *cluster_open(const struct cluster_config *config, struct error *error)
{
    struct cluster_address address;
    if (!address_from_name(config->name, &address, error))
        return NULL;
    address.port = config->port;

    struct cluster *cluster = xcalloc(1, sizeof *cluster);
    cluster->loop = config->loop;
    cluster->net = config->net;
    cluster->log = config->log;
    cluster->data_dir = xstrdup(config->data_dir);
    memcpy(cluster->name, config->name, strlen(config->name));
    cluster->address = address;
    cluster->silence_ms = config->silence_ms ? max_u64(config->silence_ms, SILENCE_TICKS) : DEFAULT_SILENCE_MS;
    cluster->started_wall_ms = loop_wall_ms(config->loop);
    cluster->psk.key = config->key;
    struct list *lists[] = {&cluster->watchers,   &cluster->strangers, &cluster->clients, &cluster->admissions,
                            &cluster->operations, &cluster->requests,  &cluster->rounds,  &cluster->relays};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);

    if (!greeting_listen(cluster, config->bind, error) || !load(cluster, config, error)) {
        cluster_free(cluster);
        return NULL;
    }
    start(cluster, config);
    return cluster;
}

void cluster_free(struct cluster *cluster)
{
    operations_free(cluster);
    seeking_stop(cluster);
    rebirth_free(cluster);
    admission_close(cluster);
    calls_free(cluster);
    greeting_close(cluster);
    peers_free(cluster);
    if (cluster->db) {
        census_deinit(&cluster->census);
        replica_close(cluster->db);
    }
    while (list_pop(&cluster->watchers))
        continue;
    timer_stop(&cluster->tick);
    task_cancel(&cluster->review);
    psk_deinit(&cluster->psk);
    free(cluster->data_dir);
    free(cluster);
}
