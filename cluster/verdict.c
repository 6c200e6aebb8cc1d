#include "cluster/verdict.h"

static size_t quorum(const struct view *view)
{
    return view->voters / 2 + 1;
}

static struct sighting sighting_of(const struct report *report, uint64_t node)
{
    for (size_t i = 0; report && i < report->count; i++)
        if (report->sightings[i].node == node)
            return report->sightings[i];
    return (struct sighting){node, 0, HEARING_UNKNOWN};
}

bool report_hears(const struct report *report, uint64_t node)
{
    return sighting_of(report, node).hearing == HEARING_HEARD;
}

static const struct report *own_report(const struct view *view)
{
    for (size_t i = 0; i < view->count; i++)
        if (view->nodes[i].member->id == view->self)
            return view->nodes[i].report;
    return NULL;
}

/* The latest process of the node that anyone hears, or zero. */
static uint64_t incarnation_heard(const struct view *view, uint64_t node)
{
    uint64_t latest = 0;
    for (size_t i = 0; i < view->count; i++) {
        struct sighting sighting = sighting_of(view->nodes[i].report, node);
        if (sighting.hearing == HEARING_HEARD)
            latest = max_u64(latest, sighting.incarnation);
    }
    return latest;
}

int verdict_spare_voters(const struct view *view)
{
    int heard = 0;
    for (size_t i = 0; i < view->count; i++)
        heard += view->nodes[i].voter && view->nodes[i].report;
    return heard - (int)quorum(view);
}

bool verdict_down(const struct view *view, const struct member *member)
{
    size_t accusers = 0;
    bool newly_heard = false;
    for (size_t i = 0; i < view->count; i++) {
        const struct view_node *node = &view->nodes[i];
        accusers += node->voter && sighting_of(node->report, member->id).hearing == HEARING_SUSPECT;
        newly_heard |= node->member == member && node->newly_heard;
    }
    return (accusers >= quorum(view) && !newly_heard) || incarnation_heard(view, member->id) > member->incarnation;
}

static size_t members_heard(const struct view *view, const struct report *report)
{
    size_t heard = 0;
    for (size_t i = 0; i < view->count; i++)
        heard += report_hears(report, view->nodes[i].member->id);
    return heard;
}

uint64_t verdict_better_leader(const struct view *view)
{
    uint64_t best = 0;
    size_t most = members_heard(view, own_report(view));
    for (size_t i = 0; i < view->count; i++) {
        const struct view_node *node = &view->nodes[i];
        size_t heard = members_heard(view, node->report);
        if (node->voter && verdict_stays(view, node) && heard > most) {
            best = node->member->id;
            most = heard;
        }
    }
    return best;
}

enum uptime_verdict verdict_uptime(const struct view *view, uint64_t uptime)
{
    enum uptime_verdict verdict = UPTIME_OVER;
    for (size_t i = 0; i < view->count; i++) {
        const struct view_node *node = &view->nodes[i];
        const struct member *member = node->member;
        if (node->report && node->report->uptime >= uptime)
            return UPTIME_CONTINUES;
        if (!member->session)
            continue;
        if (incarnation_heard(view, member->id) == member->incarnation)
            return UPTIME_CONTINUES;
        if (sighting_of(own_report(view), member->id).hearing == HEARING_UNKNOWN)
            verdict = UPTIME_UNDECIDED;
    }
    return verdict;
}

bool verdict_stays(const struct view *view, const struct view_node *node)
{
    return node->report && node->member->session && node->member->id != view->self;
}

bool verdict_disk_stays(const struct view *view)
{
    for (size_t i = 0; i < view->count; i++)
        if (verdict_stays(view, &view->nodes[i]) && !view->nodes[i].member->ram)
            return true;
    return false;
}

bool verdict_stop_yields_vote(const struct view *view)
{
    for (size_t i = 0; i < view->count; i++) {
        const struct view_node *node = &view->nodes[i];
        if (node->member->ram && (node->member->id == view->self || (node->voter && verdict_disk_stays(view))))
            return true;
    }
    return false;
}

bool verdict_stop_needs_votes(const struct view *view)
{
    size_t voters = 0;
    for (size_t i = 0; i < view->count; i++)
        voters += view->nodes[i].voter && verdict_stays(view, &view->nodes[i]);
    return voters < quorum(view) && verdict_disk_stays(view);
}
