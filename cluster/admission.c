#include "cluster/admission.h"

#include "cluster/rebirth.h"
#include "cluster/sessions.h"

#include <stdlib.h>

enum { VERB_ADMIT = 1, APPLICATION_TIMEOUT_MS = 15000 };

/* An application, as the member that was asked holds it. */
struct admission {
    struct list item;
    struct cluster *cluster;
    struct rpc_request *request;
    struct mnesia_call call;
    uint64_t present_node, present_cluster, node;
    struct profile profile;
};

static void conclude(struct admission *admission, enum admission_answer answer, struct slice detail)
{
    struct buf reply = {0};
    buf_u8(&reply, (uint8_t)answer);
    buf_put(&reply, detail);
    rpc_reply(admission->request, buf_slice(&reply));
    buf_deinit(&reply);
    mnesia_abandon(&admission->call);
    list_remove(&admission->item);
    free(admission);
}

static void grant(struct admission *admission)
{
    struct cluster *cluster = admission->cluster;
    struct contacts contacts;
    cluster_list_contacts(cluster, &contacts);
    struct buf detail = {0};
    buf_u64(&detail, cluster_id(cluster));
    contacts_encode(&contacts, &detail);
    log_info(cluster->log, "admitted %s to the cluster", admission->profile.name);
    conclude(admission, ADMISSION_GRANTED, buf_slice(&detail));
    buf_deinit(&detail);
}

/* A namesake that never had a session is what an interrupted join leaves, and is replaced. */
static bool may_admit(const struct admission *admission, const struct census_entry *namesake, struct error *error)
{
    const struct cluster *cluster = admission->cluster;
    const char *name = admission->profile.name;
    struct cluster_status status;
    cluster_get_status(cluster, &status);
    if (cluster->moving || cluster->stopping)
        return error_set(error, 0, "it is itself joining, leaving or stopping; try again, or ask another member");
    if (!status.majority || !cluster_session(cluster) || cluster->identity.standing != STANDING_MEMBER)
        return error_set(error, 0, "it is not in touch with a majority of its cluster; start the missing nodes");
    if (namesake && namesake->member.session)
        return error_set(error, 0, "a running member is already named %s; give this node another --name", name);
    if (namesake && namesake->member.incarnation)
        return error_set(error, 0,
                         "its cluster has a member named %s with other data; if this node replaces that one, first run "
                         "forget_cluster_node %s on a member",
                         name, name);
    if (!namesake && cluster_size(cluster) == CLUSTER_MAX_MEMBERS)
        return error_set(error, 0, "a cluster has at most %d members", CLUSTER_MAX_MEMBERS);
    if (admission->profile.feature_level < status.feature_level)
        return error_set(error, 0, "its cluster uses features that this release lacks; upgrade this node");
    if (census_gone(&cluster->census, admission->node))
        return error_set(error, 0, "the node was removed while it joined; try again");
    return true;
}

static void consider(struct admission *admission)
{
    struct cluster *cluster = admission->cluster;
    const struct census_entry *namesake = census_named(&cluster->census, admission->profile.name);
    struct error error;
    if (admission->present_node == cluster_self(cluster)) {
        conclude(admission, ADMISSION_SELF, SLICE("that is this node's own address"));
    } else if (cluster->identity.standing == STANDING_BLANK && !cluster->rebirth) {
        conclude(admission, ADMISSION_NO_CLUSTER, SLICE("it is itself waiting to join a cluster"));
    } else if (admission->present_cluster == cluster_id(cluster) && cluster_member(cluster, admission->present_node)) {
        conclude(admission, ADMISSION_ALREADY, SLICE(""));
    } else if (!admission->node) {
        conclude(admission, ADMISSION_REFUSED,
                 SLICE("this node is a member of another cluster; first run leave_cluster or reset"));
    } else if (cluster_member(cluster, admission->node)) {
        grant(admission);
    } else if (!may_admit(admission, namesake, &error)) {
        conclude(admission, ADMISSION_REFUSED, slice_from(error.text));
    } else {
        struct mnesia_txn *txn = census_txn(&cluster->census);
        if (namesake)
            census_remove(txn, namesake->member.id);
        census_put(txn, admission->node, &admission->profile);
        mnesia_submit(cluster->db, txn, MNESIA_WAIT_HERE, &admission->call);
    }
}

static void on_commit(struct mnesia_call *call, enum mnesia_result result)
{
    struct admission *admission = CONTAINER_OF(call, struct admission, call);
    if (result == MNESIA_OK || result == MNESIA_CONFLICT)
        consider(admission);
    else
        conclude(admission, ADMISSION_REFUSED, SLICE("no majority of its cluster answered; try again"));
}

static void on_request(void *owner, struct rpc_request *request, struct slice body)
{
    struct cluster *cluster = owner;
    struct admission *admission = xmalloc(sizeof *admission);
    *admission = (struct admission){.cluster = cluster, .request = request, .call.done = on_commit};
    list_push(&cluster->admissions, &admission->item);

    struct cursor c = cursor_over(body);
    uint8_t verb = cursor_u8(&c);
    admission->present_node = cursor_u64(&c);
    admission->present_cluster = cursor_u64(&c);
    admission->node = cursor_u64(&c);
    profile_decode(&c, &admission->profile);
    admission->profile.incarnation = admission->profile.started_wall_ms = 0;
    admission->profile.abstains = true;
    if (verb == VERB_ADMIT && cursor_ok(&c))
        consider(admission);
    else
        conclude(admission, ADMISSION_REFUSED, SLICE("it did not understand the request"));
}

void admission_open(struct cluster *cluster)
{
    rpc_serve(cluster, RPC_MEMBERSHIP, on_request, cluster);
}

void admission_close(struct cluster *cluster)
{
    for (struct list *item; (item = list_pop(&cluster->admissions));)
        conclude(CONTAINER_OF(item, struct admission, item), ADMISSION_REFUSED, SLICE("it is stopping"));
}

static enum admission_answer read_answer(struct application *application, struct slice reply, struct error *error)
{
    struct cluster *cluster = application->cluster;
    struct address_text seed = address_format(&application->seed);
    struct cursor c = cursor_over(reply);
    uint8_t answer = cursor_u8(&c);
    if (answer != ADMISSION_GRANTED) {
        struct slice why = cursor_rest(&c);
        error_set(error, 0, "cannot join the node at %s: %.*s", seed.text, SLICE_ARGS(why));
        return answer < ADMISSION_UNREACHED ? (enum admission_answer)answer : ADMISSION_REFUSED;
    }
    struct identity next = {.node = application->node,
                            .incarnation = cluster->identity.incarnation,
                            .cluster = cursor_u64(&c),
                            .standing = STANDING_MEMBER,
                            .ram = application->ram};
    contacts_decode(&c, &next.peers);
    if (!cursor_ok(&c) || !next.node || !next.cluster) {
        error_set(error, 0, "cannot join the node at %s: its answer is malformed", seed.text);
        return ADMISSION_REFUSED;
    }
    if (!rebirth_begin(cluster, &next, error))
        return ADMISSION_REFUSED;
    log_info(cluster->log, "joining the cluster of the node at %s", seed.text);
    return ADMISSION_GRANTED;
}

static void on_answer(struct rpc_call *call, const struct error *failure, struct slice reply)
{
    struct application *application = CONTAINER_OF(call, struct application, call);
    if (failure) {
        bool unreached = failure->code == RPC_UNREACHABLE || failure->code == RPC_WRONG_COOKIE;
        application->done(application, unreached ? ADMISSION_UNREACHED : ADMISSION_REFUSED, failure);
        return;
    }
    struct error error = {0};
    enum admission_answer answer = read_answer(application, reply, &error);
    application->done(application, answer, &error);
}

void admission_apply(struct cluster *cluster, const struct cluster_address *seed, bool ram,
                     struct application *application)
{
    /* A node that has fellow members offers no new id: it only learns whether the seed is one of them. */
    application->node = cluster_has_fellows(cluster) ? 0 : rebirth_random_id(cluster);
    application->cluster = cluster;
    application->seed = *seed;
    application->ram = ram;
    application->call.done = on_answer;

    struct profile profile = sessions_own_profile(cluster);
    profile.ram = ram;
    struct buf request = {0};
    buf_u8(&request, VERB_ADMIT);
    buf_u64(&request, cluster_self(cluster));
    buf_u64(&request, cluster_id(cluster));
    buf_u64(&request, application->node);
    profile_encode(&profile, &request);
    struct rpc_target target = {*seed, cluster->psk.key, APPLICATION_TIMEOUT_MS};
    rpc_dial(cluster->loop, cluster->net, &target, RPC_MEMBERSHIP, buf_slice(&request), &application->call);
    buf_deinit(&request);
}
