/* Consumer groups, called cohorts here since a group is a set of mirrors. docs/formats/queues.md has their notes. */
#include "broker/queue/readings.h"

enum {
    MOST_GROUPS = 10000,
    MARK_AHEAD = 4096, /* At most this many messages are flagged redelivered at a failover without cause. */
    DELETED = 0,       /* In a note, in place of the group's number. */
};

static struct reading *add(struct readings *readings, struct slice name)
{
    struct reading *group = reading_new(readings, 0);
    group->name = slice_copy(name);
    map_put(&readings->groups, group->name, group);
    return group;
}

static void discard(struct reading *group)
{
    map_remove(&group->readings->groups, group->name);
    idmap_remove(&group->readings->numbers, group->number);
    reading_free(group);
}

void cohorts_free(struct readings *readings)
{
    struct reading *group;
    for (size_t at = 0; (group = map_next(&readings->groups, &at));)
        reading_free(group);
    map_deinit(&readings->groups);
    idmap_deinit(&readings->numbers);
    task_cancel(&readings->save);
}

static void renumber(struct reading *group, uint16_t number)
{
    idmap_remove(&group->readings->numbers, group->number);
    group->number = number;
    idmap_put(&group->readings->numbers, number, group);
}

static uint64_t write_note(struct reading *group, uint16_t number)
{
    struct history *history = group->readings->history;
    struct buf value = {0};
    buf_u16(&value, number);
    buf_u64(&value, group->mark);
    ranges_encode(&group->owed, &value);
    uint64_t note = history_note(history, group->name, buf_slice(&value));
    buf_deinit(&value);
    list_remove(&group->unsaved);
    if (!note)
        return UINT64_MAX; /* Which is never safe. */
    history_supersede(history, group->note, note);
    return group->note = note;
}

void cohorts_save(struct readings *readings)
{
    for (struct list *link; (link = list_pop(&readings->unsaved));) {
        struct reading *group = CONTAINER_OF(link, struct reading, unsaved);
        write_note(group, group->number);
    }
}

static void save(struct task *task)
{
    cohorts_save(CONTAINER_OF(task, struct readings, save));
}

/* In this pass, so that the slaves have the note before a handle is told that it may forget its acknowledgements. */
static void save_soon(struct reading *group)
{
    if (list_linked(&group->unsaved))
        return;
    list_push(&group->readings->unsaved, &group->unsaved);
    loop_defer(group->readings->queue->loop, &group->readings->save, save);
}

void cohorts_read_note(void *owner, uint64_t id, struct slice name, struct slice value)
{
    struct readings *readings = owner;
    struct reading *group = map_get(&readings->groups, name);
    if (group) {
        history_supersede(readings->history, group->note, id);
        discard(group);
    }
    struct cursor c = cursor_over(value);
    uint16_t number = cursor_u16(&c);
    group = add(readings, name);
    group->note = id;
    group->mark = cursor_u64(&c);
    ranges_decode(&c, &group->owed);
    if (cursor_done(&c) && number > READING_ALONE) {
        renumber(group, number);
    } else {
        history_supersede(readings->history, id, id);
        discard(group);
    }
}

static void make_all_ready(struct reading *group)
{
    ranges_deinit(&group->ready);
    ranges_difference(&group->owed, &(struct ranges){0}, &group->ready);
}

void cohorts_loaded(struct readings *readings)
{
    struct reading *group;
    for (size_t at = 0; (group = map_next(&readings->groups, &at));) {
        make_all_ready(group);
        group->delivered = group->mark = min_u64(group->mark, history_next(readings->history, LAST_OFFSET));
        group->safe_mark = group->mark; /* No petition is granted before the note is safe. */
        if (group->mark)
            ranges_add(&group->seen, 0, group->mark - 1);
    }
    list_each(link, &readings->queue->attachments) {
        struct attachment *attachment = CONTAINER_OF(link, struct attachment, link);
        struct ranges claimed = attachment->held;
        attachment->held = (struct ranges){0};
        for (struct range ids = {0}; ranges_next(&claimed, ids.last + 1, &ids);)
            cohorts_claim(attachment, ids);
        ranges_deinit(&claimed);
    }
}

/* At random, since a client may still hold deliveries under a number that this master has never heard of. */
static uint16_t unused_number(const struct readings *readings)
{
    uint16_t number;
    do
        loop_random(readings->queue->loop, &number, sizeof number);
    while (number <= READING_ALONE || number == UINT16_MAX || idmap_get(&readings->numbers, number));
    return number;
}

uint64_t cohort_rewind(struct reading *group, uint64_t offset)
{
    renumber(group, unused_number(group->readings));
    ranges_deinit(&group->owed);
    ranges_deinit(&group->seen);
    ranges_add(&group->owed, offset, LAST_OFFSET);
    make_all_ready(group);
    if (group->delivered)
        ranges_add(&group->seen, offset, group->delivered - 1);
    reading_wake(group);
    return group->first_note = write_note(group, group->number);
}

struct reading *cohort_new(struct readings *readings, struct slice name, uint64_t offset)
{
    if (readings->groups.count >= MOST_GROUPS)
        return NULL;
    struct reading *group = add(readings, name);
    cohort_rewind(group, offset);
    return group;
}

uint64_t cohort_delete(struct reading *group)
{
    uint64_t note = write_note(group, DELETED);
    history_supersede(group->readings->history, group->note, group->note);
    discard(group);
    return note;
}

bool cohort_may_deliver(struct reading *group, uint64_t offset)
{
    const struct history *history = group->readings->history;
    if (group->mark_note && history_safe(history, group->mark_note)) {
        group->safe_mark = group->mark;
        group->mark_note = 0;
    }
    if (!group->mark_note && offset + MARK_AHEAD / 2 >= group->mark) {
        group->mark = offset + MARK_AHEAD;
        group->mark_note = write_note(group, group->number);
    }
    return offset < group->safe_mark && history_safe(history, group->first_note);
}

bool cohort_deliver(struct reading *group, struct attachment *to, uint64_t offset)
{
    uint64_t id = reading_id(group->number, offset);
    ranges_add(&to->held, id, id);
    group->delivered = max_u64(group->delivered, offset + 1);
    return ranges_contain(&group->seen, offset) || mirror_may_be_replaced(to->queue->group);
}

void cohort_finish(struct reading *group, struct range offsets)
{
    ranges_remove(&group->owed, offsets.first, offsets.last);
    ranges_remove(&group->seen, offsets.first, offsets.last);
    save_soon(group);
}

void cohort_rest(struct reading *group)
{
    if (group->mark <= group->delivered)
        return;
    group->safe_mark = group->mark = group->delivered;
    group->mark_note = 0;
    save_soon(group);
}

/* NULL if the deliveries are of no present group. */
static struct reading *owner_of(const struct readings *readings, struct range ids, struct range *offsets)
{
    *offsets = (struct range){reading_offset(ids.first), reading_offset(ids.last)};
    return idmap_get(&readings->numbers, reading_number(ids.first));
}

void cohorts_claim(struct attachment *by, struct range ids)
{
    const struct readings *readings = by->queue->readings;
    struct range wanted;
    struct reading *group = owner_of(readings, ids, &wanted);
    if (!readings->loaded) {
        ranges_add(&by->held, ids.first, ids.last);
        return;
    }
    for (struct range run; group && ranges_next(&group->ready, wanted.first, &run) && run.first <= wanted.last;) {
        run.last = min_u64(run.last, wanted.last);
        ranges_remove(&group->ready, run.first, run.last);
        ranges_add(&by->held, reading_id(group->number, run.first), reading_id(group->number, run.last));
    }
}

void cohorts_settle(struct readings *readings, struct range ids, enum settlement settlement)
{
    struct range offsets;
    struct reading *group = owner_of(readings, ids, &offsets);
    if (!group || !readings->loaded)
        return;
    if (settlement == SETTLE_ACK || settlement == SETTLE_REJECT) {
        cohort_finish(group, offsets);
        return;
    }
    ranges_add(&group->ready, offsets.first, offsets.last);
    if (settlement == SETTLE_REQUEUE)
        ranges_add(&group->seen, offsets.first, offsets.last);
    reading_wake(group);
}

static struct group_facts facts_of(const struct reading *group)
{
    const struct history *history = group->readings->history;
    struct group_facts facts = {.name = group->name,
                                .consumers = group->members,
                                .first_offset = history_next(history, 0),
                                .next_offset = history_next(history, LAST_OFFSET),
                                .unacked = group->owed.count - min_u64(group->ready.count, group->owed.count)};
    facts.offset = facts.next_offset;
    struct range run;
    for (uint64_t from = facts.first_offset; ranges_next(&group->owed, from, &run) && run.first < facts.next_offset;
         from = run.last + 1) {
        facts.offset = min_u64(facts.offset, run.first);
        facts.lag += min_u64(run.last + 1, facts.next_offset) - run.first;
    }
    return facts;
}

bool handle_next_group(const struct handle *handle, size_t *position, struct group_facts *out)
{
    const struct readings *readings = handle->queue ? handle->queue->readings : NULL;
    const struct reading *group = readings && readings->loaded ? map_next(&readings->groups, position) : NULL;
    if (group)
        *out = facts_of(group);
    return group;
}
