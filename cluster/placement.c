#include "cluster/placement.h"

#include "common/cursor.h"

enum { ROW_VERSION = 1, COPY_SYNCHRONISED = 1, COPY_COUNTED = 2 };

void placement_encode(const struct placement *placement, struct slice definition, struct buf *out)
{
    buf_u8(out, ROW_VERSION);
    buf_u8(out, placement->durable);
    buf_u64(out, placement->epoch);
    buf_u64(out, placement->id_floor);
    buf_u64(out, placement->copies_made);
    buf_u8(out, (uint8_t)placement->count);
    for (size_t i = 0; i < placement->count; i++) {
        const struct copy *copy = &placement->copies[i];
        buf_u64(out, copy->node);
        buf_u64(out, copy->incarnation);
        buf_u64(out, copy->number);
        buf_u8(out, (uint8_t)((copy->synchronised ? COPY_SYNCHRONISED : 0) | (copy->counted ? COPY_COUNTED : 0)));
    }
    buf_put(out, definition);
}

bool placement_decode(struct slice row, struct placement *out, struct slice *definition)
{
    struct cursor c = cursor_over(row);
    uint8_t version = cursor_u8(&c);
    out->durable = cursor_u8(&c) != 0;
    out->epoch = cursor_u64(&c);
    out->id_floor = cursor_u64(&c);
    out->copies_made = cursor_u64(&c);
    out->count = cursor_u8(&c);
    if (version != ROW_VERSION || out->count == 0 || out->count > CLUSTER_MAX_MEMBERS)
        return false;
    for (size_t i = 0; i < out->count; i++) {
        struct copy *copy = &out->copies[i];
        copy->node = cursor_u64(&c);
        copy->incarnation = cursor_u64(&c);
        copy->number = cursor_u64(&c);
        uint8_t flags = cursor_u8(&c);
        copy->synchronised = (flags & COPY_SYNCHRONISED) != 0;
        copy->counted = (flags & COPY_COUNTED) != 0;
    }
    *definition = cursor_rest(&c);
    return cursor_ok(&c);
}

size_t placement_find(const struct placement *placement, uint64_t node)
{
    for (size_t i = 0; i < placement->count; i++)
        if (placement->copies[i].node == node)
            return i;
    return PLACEMENT_NOBODY;
}

/* NULL unless the node is up. */
static const struct member *running(const struct cluster *cluster, uint64_t node)
{
    const struct member *member = cluster_member(cluster, node);
    return member && member->session ? member : NULL;
}

static enum duty duty_of(const struct cluster *cluster, uint64_t node)
{
    const struct member *member = cluster_member(cluster, node);
    return member ? member->duty : DUTY_FULL;
}

static bool stayed_up(const struct cluster *cluster, const struct copy *copy)
{
    const struct member *member = running(cluster, copy->node);
    return member && member->incarnation == copy->incarnation;
}

static struct copy take_out(struct placement *placement, size_t index)
{
    struct copy copy = placement->copies[index];
    placement->count--;
    memmove(&placement->copies[index], &placement->copies[index + 1], (placement->count - index) * sizeof copy);
    return copy;
}

static void append(struct placement *placement, uint64_t node, uint64_t incarnation)
{
    if (placement->count < CLUSTER_MAX_MEMBERS)
        placement->copies[placement->count++] =
            (struct copy){.node = node, .incarnation = incarnation, .number = ++placement->copies_made};
}

bool wish_allows(const struct wish *wish, uint64_t node)
{
    for (size_t i = 0; i < wish->node_count; i++)
        if (wish->nodes[i] == node)
            return true;
    return wish->node_count == 0;
}

static bool eligible(const struct cluster *cluster, const struct wish *wish, uint64_t node)
{
    return wish_allows(wish, node) && duty_of(cluster, node) != DUTY_LEAVING;
}

/* Whether the copy is one of those that the wish counts. */
static bool fills_wish(const struct cluster *cluster, const struct wish *wish, const struct copy *copy)
{
    return eligible(cluster, wish, copy->node) && (wish->quorum || running(cluster, copy->node));
}

static void add_slaves(struct placement *placement, const struct cluster *cluster, const struct wish *wish,
                       uint64_t spread)
{
    size_t have = eligible(cluster, wish, placement->copies[0].node);
    for (size_t i = 1; i < placement->count; i++)
        have += fills_wish(cluster, wish, &placement->copies[i]);
    size_t members = cluster_size(cluster);
    size_t start = wish->copies < members ? spread % members : 0;
    for (enum duty duty = DUTY_FULL; duty < DUTY_LEAVING; duty++) {
        for (size_t i = 0; i < members && have < wish->copies; i++) {
            const struct member *member = cluster_member_at(cluster, (start + i) % members);
            if (member->session && member->duty == duty && wish_allows(wish, member->id) &&
                placement_find(placement, member->id) == PLACEMENT_NOBODY) {
                append(placement, member->id, member->incarnation);
                have++;
            }
        }
    }
}

void placement_init(struct placement *out, const struct cluster *cluster, uint64_t master, bool durable,
                    const struct wish *wish, uint64_t spread)
{
    *out = (struct placement){.durable = durable, .epoch = 1, .id_floor = 1};
    bool here = master == cluster_self(cluster);
    append(out, master, here ? cluster_incarnation(cluster) : cluster_member(cluster, master)->incarnation);
    add_slaves(out, cluster, wish, spread);
    for (size_t i = 0; i < out->count; i++)
        out->copies[i].synchronised = out->copies[i].counted = true;
}

uint64_t placement_id_floor(const struct placement *placement, uint64_t incarnation)
{
    uint64_t recorded = placement->copies[0].incarnation;
    return placement->id_floor + (max_u64(incarnation, recorded) - recorded) * PLACEMENT_ID_BLOCK;
}

bool placement_serves(const struct placement *placement, uint64_t incarnation)
{
    return placement->copies[0].incarnation == incarnation || (placement->count == 1 && placement->durable);
}

bool placement_vacant(const struct placement *placement, const struct cluster *cluster)
{
    const struct member *master = running(cluster, placement->copies[0].node);
    return !master || !placement_serves(placement, master->incarnation);
}

static bool synchronised_member_exists(const struct placement *placement, const struct cluster *cluster)
{
    for (size_t i = 0; i < placement->count; i++)
        if (placement->copies[i].synchronised && cluster_member(cluster, placement->copies[i].node))
            return true;
    return false;
}

static size_t oldest(const struct placement *placement, const struct cluster *cluster, bool synchronised)
{
    for (enum duty duty = DUTY_FULL; duty <= DUTY_LEAVING; duty++)
        for (size_t i = 0; i < placement->count; i++)
            if (placement->copies[i].synchronised == synchronised && stayed_up(cluster, &placement->copies[i]) &&
                duty_of(cluster, placement->copies[i].node) == duty)
                return i;
    /* A copy that restarted has lost its transient messages, so it comes second. */
    for (size_t i = 0; i < placement->count && placement->durable; i++)
        if (placement->copies[i].synchronised == synchronised && running(cluster, placement->copies[i].node))
            return i;
    return PLACEMENT_NOBODY;
}

size_t placement_successor(const struct placement *placement, const struct cluster *cluster, bool any)
{
    size_t index = oldest(placement, cluster, true);
    /* Forgetting every synchronised node is an operator's order to make do with what is left. */
    if (index == PLACEMENT_NOBODY && (any || !synchronised_member_exists(placement, cluster)))
        index = oldest(placement, cluster, false);
    return index;
}

bool placement_lost(const struct placement *placement, const struct cluster *cluster)
{
    for (size_t i = 0; i < placement->count; i++) {
        const struct copy *copy = &placement->copies[i];
        if (placement->durable ? cluster_member(cluster, copy->node) != NULL
                               : copy->synchronised && stayed_up(cluster, copy))
            return false;
    }
    return true;
}

/* As placement_relief, among the slaves that the wish allows and that have a fuller duty than `limit`. */
static size_t fittest_slave(const struct placement *placement, const struct cluster *cluster, const struct wish *wish,
                            unsigned limit)
{
    size_t best = PLACEMENT_NOBODY;
    for (size_t i = 1; i < placement->count; i++) {
        const struct copy *copy = &placement->copies[i];
        if (copy->synchronised && wish_allows(wish, copy->node) && duty_of(cluster, copy->node) < limit) {
            best = i;
            limit = duty_of(cluster, copy->node);
        }
    }
    return best;
}

size_t placement_relief(const struct placement *placement, const struct cluster *cluster)
{
    return fittest_slave(placement, cluster, &(struct wish){0}, DUTY_LEAVING + 1);
}

bool placement_evacuating(const struct placement *placement, const struct cluster *cluster)
{
    for (size_t i = 0; i < placement->count; i++)
        if (duty_of(cluster, placement->copies[i].node) == DUTY_LEAVING)
            return true;
    return false;
}

void placement_promote(struct placement *placement, const struct cluster *cluster, size_t index, bool hand_over)
{
    const struct member *old = cluster_member(cluster, placement->copies[0].node);
    placement->id_floor = placement_id_floor(placement, old ? old->incarnation : 0) + PLACEMENT_ID_BLOCK;
    placement->epoch++;
    struct copy heir = take_out(placement, index);
    if (index != 0) {
        struct copy former = take_out(placement, 0);
        former.synchronised = hand_over;
        placement->copies[placement->count++] = former;
    }
    memmove(&placement->copies[1], &placement->copies[0], placement->count++ * sizeof heir);
    heir.incarnation = cluster_member(cluster, heir.node)->incarnation;
    heir.synchronised = heir.counted = true;
    placement->copies[0] = heir;
    placement_follow(placement, cluster);
}

void placement_follow(struct placement *placement, const struct cluster *cluster)
{
    for (size_t i = 1; i < placement->count;) {
        const struct member *member = cluster_member(cluster, placement->copies[i].node);
        if (!member) {
            take_out(placement, i);
        } else if (member->session && member->incarnation != placement->copies[i].incarnation) {
            struct copy copy = take_out(placement, i);
            copy.incarnation = member->incarnation;
            copy.synchronised = false;
            placement->copies[placement->count++] = copy;
        } else {
            placement->copies[i++].synchronised &= member->session != 0;
        }
    }
}

/* A copy goes only once those that stay are synchronised, so that a change of wish never lowers safety on the way. */
static void remove_surplus(struct placement *placement, const struct cluster *cluster, const struct wish *wish)
{
    bool keep[CLUSTER_MAX_MEMBERS] = {true};
    size_t kept = 1;
    bool settled = true;
    for (int synchronised = 1; synchronised >= 0; synchronised--) {
        for (size_t i = 1; i < placement->count && kept < wish->copies; i++) {
            const struct copy *copy = &placement->copies[i];
            if (copy->synchronised == synchronised && fills_wish(cluster, wish, copy)) {
                keep[i] = true;
                kept++;
                settled &= copy->synchronised;
            }
        }
    }
    for (size_t i = placement->count; settled && i-- > 1;)
        if (!keep[i] && (kept >= wish->copies || !eligible(cluster, wish, placement->copies[i].node)))
            take_out(placement, i);
}

uint64_t placement_fit(struct placement *placement, const struct cluster *cluster, const struct wish *wish,
                       uint64_t heir, uint64_t spread)
{
    add_slaves(placement, cluster, wish, spread);
    const struct member *wanted = heir ? running(cluster, heir) : NULL;
    if (wanted && wanted->duty == DUTY_FULL) {
        if (placement_find(placement, heir) == PLACEMENT_NOBODY)
            append(placement, heir, wanted->incarnation);
        return heir;
    }
    uint64_t master = placement->copies[0].node;
    bool may_stay = eligible(cluster, wish, master);
    size_t fitter = fittest_slave(placement, cluster, wish, may_stay ? duty_of(cluster, master) : DUTY_LEAVING);
    if (fitter != PLACEMENT_NOBODY)
        return placement->copies[fitter].node;
    if (may_stay)
        remove_surplus(placement, cluster, wish);
    return 0;
}
