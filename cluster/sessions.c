#include "cluster/sessions.h"

/* Reports cross on their way, so a better-connected voter must stay so for a moment before it is made leader. */
enum { OUTRANKED_TICKS = 2 };

struct profile sessions_own_profile(const struct cluster *cluster)
{
    struct profile profile = {.address = cluster->address,
                              .incarnation = cluster->identity.incarnation,
                              .started_wall_ms = cluster->started_wall_ms,
                              .feature_level = WIRE_FEATURE_LEVEL,
                              .duty = cluster->duty,
                              .ram = cluster->identity.ram,
                              .abstains = cluster->abstaining};
    memcpy(profile.name, cluster->name, sizeof profile.name);
    return profile;
}

void cluster_set_duty(struct cluster *cluster, enum duty duty)
{
    cluster->duty = duty;
    cluster_review(cluster);
}

static void on_own_change(struct mnesia_call *call, UNUSED enum mnesia_result result)
{
    cluster_review(CONTAINER_OF(call, struct cluster, own_change));
}

static void submit_own(struct cluster *cluster, struct mnesia_txn *txn)
{
    cluster->own_change.done = on_own_change;
    mnesia_submit(cluster->db, txn, MNESIA_WAIT_HERE, &cluster->own_change);
}

static bool name_is_free(struct cluster *cluster)
{
    const struct census_entry *namesake = census_named(&cluster->census, cluster->name);
    if (!namesake || namesake->member.id == cluster_self(cluster))
        return true;
    struct error error;
    error_set(&error, 0, "another member is named %s: restart this node with another --name", cluster->name);
    cluster_set_problem(cluster, error.text);
    return false;
}

static void open_session(struct cluster *cluster, const struct view *view)
{
    const struct census *census = &cluster->census;
    const struct census_entry *own = cluster_own_entry(cluster);
    bool founding = cluster->identity.standing == STANDING_FOUNDING && !census->count;
    /* Without a majority in hearing, the leader would end the session again. */
    if (!founding && (!own || verdict_spare_voters(view) < 0 || !name_is_free(cluster)))
        return;
    enum uptime_verdict uptime = founding ? UPTIME_OVER : verdict_uptime(view, census_uptime(census));
    if (uptime == UPTIME_UNDECIDED)
        return;

    struct mnesia_txn *txn = census_txn(census);
    if (own)
        census_end_session(txn, own);
    if (uptime == UPTIME_OVER)
        census_restart_uptime(txn);
    struct profile profile = sessions_own_profile(cluster);
    census_put(txn, cluster_self(cluster), &profile);
    census_open_session(census, txn, cluster_self(cluster));
    submit_own(cluster, txn);
}

static void update_profile(struct cluster *cluster)
{
    const struct profile *recorded = &cluster_own_entry(cluster)->profile;
    struct profile profile = sessions_own_profile(cluster);
    if (recorded->ram == profile.ram && recorded->abstains == profile.abstains && recorded->duty == profile.duty)
        return;
    struct mnesia_txn *txn = census_txn(&cluster->census);
    census_put(txn, cluster_self(cluster), &profile);
    submit_own(cluster, txn);
}

/* Each node takes its vote back with its next session. */
static void close_session(struct cluster *cluster, const struct view *view)
{
    struct mnesia_txn *txn = census_txn(&cluster->census);
    census_end_session(txn, cluster_own_entry(cluster));
    bool needs_votes = verdict_stop_needs_votes(view);
    for (size_t i = 0; i < view->count; i++) {
        const struct census_entry *entry = &cluster->census.entries[i];
        bool own = entry->member.id == view->self;
        if ((own && verdict_stop_yields_vote(view)) || (needs_votes && !verdict_stays(view, &view->nodes[i]))) {
            struct profile profile = entry->profile;
            profile.abstains = true;
            census_put(txn, entry->member.id, &profile);
        }
    }
    submit_own(cluster, txn);
}

static void keep_own(struct cluster *cluster, const struct view *view)
{
    if (!cluster_session(cluster)) {
        if (!cluster->stopping)
            open_session(cluster, view);
    } else if (cluster->stopping) {
        close_session(cluster, view);
    } else {
        update_profile(cluster);
    }
}

static void on_accusation(struct mnesia_call *call, UNUSED enum mnesia_result result)
{
    cluster_review(CONTAINER_OF(call, struct cluster, accusation));
}

static void end_dead_sessions(struct cluster *cluster, const struct view *view)
{
    struct mnesia_txn *txn = NULL;
    for (size_t i = 0; i < cluster->census.count; i++) {
        const struct census_entry *entry = &cluster->census.entries[i];
        if (!entry->member.session || entry->member.id == view->self || !verdict_down(view, &entry->member))
            continue;
        log_warning(cluster->log, "declaring %s down", entry->member.name);
        txn = txn ? txn : mnesia_txn_new();
        census_end_session(txn, entry);
    }
    cluster->accusation.done = on_accusation;
    if (txn)
        mnesia_submit(cluster->db, txn, MNESIA_WAIT_HERE, &cluster->accusation);
}

static void place_leadership(struct cluster *cluster, const struct view *view)
{
    uint64_t better = cluster_leading(cluster) ? verdict_better_leader(view) : 0;
    if (!better) {
        cluster->outranked_tick = 0;
    } else if (!cluster->outranked_tick) {
        cluster->outranked_tick = cluster->ticks;
    } else if (cluster->ticks - cluster->outranked_tick >= OUTRANKED_TICKS) {
        cluster->outranked_tick = 0;
        if (replica_hand_over(cluster->db, better))
            log_info(cluster->log, "handing leadership to %s, which hears more members",
                     cluster_member(cluster, better)->name);
    }
}

void sessions_review(struct cluster *cluster, const struct view *view)
{
    if (cluster_session(cluster))
        cluster->uptime_witnessed = census_uptime(&cluster->census);
    place_leadership(cluster, view);
    const struct replica_status *status = replica_status(cluster->db);
    if (!status->leader || !status->trusted)
        return;
    if (!cluster->own_change.pending)
        keep_own(cluster, view);
    if (cluster_leading(cluster) && !cluster->accusation.pending)
        end_dead_sessions(cluster, view);
}

void sessions_reset(struct cluster *cluster)
{
    mnesia_abandon(&cluster->own_change);
    mnesia_abandon(&cluster->accusation);
    cluster->uptime_witnessed = 0;
    cluster->abstaining = false;
}
