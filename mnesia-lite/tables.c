#include "mnesia-lite/tables.h"

#include <stdlib.h>

enum { RECORD_OVERHEAD_BYTES = 42 };

struct family {
    struct list children[MNESIA_PARENTS];   /* Oldest first. */
    uint32_t first_children[MNESIA_TABLES]; /* By their table, and in all under table 0. */
};

/* The links that a record goes before. */
struct places {
    struct list *age, *siblings[MNESIA_PARENTS];
};

struct undo {
    enum { UNDO_CREATE, UNDO_UPDATE, UNDO_DELETE } kind;
    struct record *record;
    uint64_t version;
    struct places places;
};

void tables_init(struct tables *tables)
{
    *tables = (struct tables){0};
    list_init(&tables->by_age);
    for (size_t i = 0; i < MNESIA_TABLES; i++)
        list_init(&tables->subscribers[i]);
}

static void retire(struct tables *tables, const void *memory)
{
    if (memory)
        *RING_PUSH(&tables->retired, const void *) = memory;
}

static void retire_record(struct tables *tables, const struct record *record)
{
    retire(tables, record->view.value.data);
    retire(tables, record->family);
    retire(tables, record);
}

void tables_sweep(struct tables *tables)
{
    for (size_t i = 0; i < tables->retired.count; i++)
        free(*RING_AT(&tables->retired, void *, i));
    ring_deinit(&tables->retired);
}

void tables_deinit(struct tables *tables)
{
    for (const struct record *record = NULL; (record = tables_younger(tables, record));)
        retire_record(tables, record);
    tables_sweep(tables);
    for (size_t i = 0; i < MNESIA_TABLES; i++) {
        map_deinit(&tables->by_key[i]);
        while (list_pop(&tables->subscribers[i]))
            continue;
    }
}

struct record *tables_find(const struct tables *tables, uint8_t table, struct slice key)
{
    return map_get(&tables->by_key[table], key);
}

struct record *tables_younger(const struct tables *tables, const struct record *record)
{
    struct list *next = record ? record->age.next : tables->by_age.next;
    return next == &tables->by_age ? NULL : CONTAINER_OF(next, struct record, age);
}

uint64_t record_children(const struct record *parent, uint8_t child_table)
{
    return parent->family ? parent->family->first_children[child_table] : 0;
}

const struct mnesia_record *mnesia_next_second_child(const struct mnesia_record *parent, uint8_t table,
                                                     const struct mnesia_record *previous)
{
    const struct family *family = CONTAINER_OF(parent, struct record, view)->family;
    if (!family)
        return NULL;
    const struct list *head = &family->children[1];
    const struct list *link = previous ? &CONTAINER_OF(previous, struct record, view)->siblings[1] : head;
    while ((link = link->next) != head) {
        const struct record *child = CONTAINER_OF(link, struct record, siblings[1]);
        if (child->table == table)
            return &child->view;
    }
    return NULL;
}

void tables_subscribe(struct tables *tables, uint8_t table, struct mnesia_subscriber *subscriber)
{
    list_push(&tables->subscribers[table], &subscriber->link);
    const struct record *record = NULL;
    while (list_linked(&subscriber->link) && (record = tables_younger(tables, record))) {
        if (record->table == table)
            subscriber->on_change(subscriber, NULL, &record->view);
    }
}

/* A callback may subscribe or unsubscribe anyone, so no link is held across it. */
static void announce(struct tables *tables, uint8_t table, const struct mnesia_record *before,
                     const struct mnesia_record *after)
{
    struct list waiting;
    list_init(&waiting);
    list_splice(&waiting, &tables->subscribers[table]);
    for (struct list *link; (link = list_pop(&waiting));) {
        list_push(&tables->subscribers[table], link);
        struct mnesia_subscriber *subscriber = CONTAINER_OF(link, struct mnesia_subscriber, link);
        subscriber->on_change(subscriber, before, after);
    }
}

static struct family *family_of(struct record *parent)
{
    if (!parent->family) {
        parent->family = xcalloc(1, sizeof *parent->family);
        for (size_t i = 0; i < MNESIA_PARENTS; i++)
            list_init(&parent->family->children[i]);
    }
    return parent->family;
}

static uint64_t encoded_bytes(const struct record *record)
{
    return RECORD_OVERHEAD_BYTES + record->view.key.size + record->view.value.size;
}

static void attach(struct tables *tables, struct record *record, const struct places *places)
{
    map_put(&tables->by_key[record->table], record->view.key, record);
    list_push(places->age, &record->age);
    for (size_t i = 0; i < MNESIA_PARENTS; i++) {
        if (places->siblings[i])
            list_push(places->siblings[i], &record->siblings[i]);
    }
    if (record->parents[0]) {
        record->parents[0]->family->first_children[0]++;
        record->parents[0]->family->first_children[record->table]++;
    }
    tables->bytes += encoded_bytes(record);
    record->deleted = false;
}

static struct places detach(struct tables *tables, struct record *record)
{
    struct places places = {.age = record->age.next};
    map_remove(&tables->by_key[record->table], record->view.key);
    list_remove(&record->age);
    for (size_t i = 0; i < MNESIA_PARENTS; i++) {
        places.siblings[i] = record->siblings[i].next;
        list_remove(&record->siblings[i]);
    }
    if (record->parents[0]) {
        record->parents[0]->family->first_children[0]--;
        record->parents[0]->family->first_children[record->table]--;
    }
    tables->bytes -= encoded_bytes(record);
    record->deleted = true;
    return places;
}

static void remember(struct tables *tables, struct undo undo)
{
    *RING_PUSH(&tables->undo, struct undo) = undo;
}

struct record *tables_create(struct tables *tables, const struct record *model)
{
    struct slice key = model->view.key;
    struct record *record = xmalloc(sizeof *record + key.size);
    *record = (struct record){.view = model->view, .table = model->table, .while_used = model->while_used};
    if (key.size)
        memcpy(record->key, key.data, key.size);
    record->view.key.data = record->key;
    record->view.value = slice_copy(model->view.value);
    struct places places = {.age = &tables->by_age};
    for (size_t i = 0; i < MNESIA_PARENTS; i++) {
        record->parents[i] = model->parents[i];
        if (record->parents[i])
            places.siblings[i] = &family_of(record->parents[i])->children[i];
    }
    attach(tables, record, &places);
    if (tables->on_trial)
        remember(tables, (struct undo){.kind = UNDO_CREATE, .record = record});
    else
        announce(tables, record->table, NULL, &record->view);
    return record;
}

void tables_update(struct tables *tables, struct record *record, struct slice value, uint64_t version)
{
    struct mnesia_record before = record->view;
    record->view.version = version;
    if (tables->on_trial) {
        remember(tables, (struct undo){.kind = UNDO_UPDATE, .record = record, .version = before.version});
        return;
    }
    record->view.value = slice_copy(value);
    tables->bytes = tables->bytes - before.value.size + value.size;
    retire(tables, before.value.data);
    announce(tables, record->table, &before, &record->view);
}

static void delete_childless(struct tables *tables, struct record *record)
{
    struct places places = detach(tables, record);
    if (tables->on_trial) {
        remember(tables, (struct undo){.kind = UNDO_DELETE, .record = record, .places = places});
        return;
    }
    retire_record(tables, record);
    announce(tables, record->table, &record->view, NULL);
}

static struct record *oldest_child(const struct record *parent)
{
    for (size_t i = 0; parent->family && i < MNESIA_PARENTS; i++) {
        const struct list *children = &parent->family->children[i];
        if (!list_empty(children))
            return CONTAINER_OF(children->next - i, struct record, siblings);
    }
    return NULL;
}

/* Keeps its own stack, since a line of descent may be of any length. Notes parents that may now be unused. */
static void delete_with_descendants(struct tables *tables, struct record *record, struct ring *maybe_unused)
{
    struct ring ancestors = {0};
    while (record) {
        struct record *child = oldest_child(record);
        if (child) {
            *RING_PUSH(&ancestors, struct record *) = record;
            record = child;
            continue;
        }
        delete_childless(tables, record);
        struct record *parent = record->parents[0];
        if (parent && parent->while_used && !record_children(parent, 0))
            *RING_PUSH(maybe_unused, struct record *) = parent;
        record = ancestors.count ? *RING_AT(&ancestors, struct record *, --ancestors.count) : NULL;
    }
    ring_deinit(&ancestors);
}

void tables_delete(struct tables *tables, struct record *record)
{
    struct ring unused = {0};
    delete_with_descendants(tables, record, &unused);
    while (unused.count) {
        struct record *parent = *RING_AT(&unused, struct record *, 0);
        ring_pop(&unused);
        if (!parent->deleted)
            delete_with_descendants(tables, parent, &unused);
    }
    ring_deinit(&unused);
}

void tables_begin_trial(struct tables *tables)
{
    tables->on_trial = true;
    tables->stamp_before_trial = tables->stamp;
}

void tables_end_trial(struct tables *tables)
{
    for (size_t i = tables->undo.count; i-- > 0;) {
        const struct undo *undo = RING_AT(&tables->undo, struct undo, i);
        switch (undo->kind) {
        case UNDO_CREATE:
            detach(tables, undo->record);
            retire_record(tables, undo->record);
            break;
        case UNDO_UPDATE:
            undo->record->view.version = undo->version;
            break;
        case UNDO_DELETE:
            attach(tables, undo->record, &undo->places);
            break;
        }
    }
    ring_deinit(&tables->undo);
    tables->stamp = tables->stamp_before_trial;
    tables->on_trial = false;
}

static bool same_identity(const struct record *a, const struct record *b)
{
    for (size_t i = 0; i < MNESIA_PARENTS; i++) {
        if ((a->parents[i] ? a->parents[i]->view.created : 0) != (b->parents[i] ? b->parents[i]->view.created : 0))
            return false;
    }
    return a->view.created == b->view.created && a->table == b->table && a->while_used == b->while_used &&
           slice_equal(a->view.key, b->view.key);
}

/* Leaves the longest run of the goal's oldest records that is here already. If the goal is a later state of the same
 * history, that is every record which the two share. */
static void delete_strangers(struct tables *tables, const struct tables *goal)
{
    struct ring strangers = {0};
    const struct record *wanted = tables_younger(goal, NULL);
    for (struct record *record = NULL; (record = tables_younger(tables, record));) {
        if (wanted && same_identity(record, wanted))
            wanted = tables_younger(goal, wanted);
        else
            *RING_PUSH(&strangers, struct record *) = record;
    }
    for (size_t i = strangers.count; i-- > 0;)
        delete_childless(tables, *RING_AT(&strangers, struct record *, i));
    ring_deinit(&strangers);
}

void tables_become(struct tables *tables, const struct tables *goal)
{
    delete_strangers(tables, goal);
    tables->stamp = goal->stamp;
    for (const struct record *wanted = NULL; (wanted = tables_younger(goal, wanted));) {
        struct record *record = tables_find(tables, wanted->table, wanted->view.key);
        if (!record) {
            struct record model = *wanted;
            for (size_t i = 0; i < MNESIA_PARENTS; i++) {
                const struct record *parent = wanted->parents[i];
                model.parents[i] = parent ? tables_find(tables, parent->table, parent->view.key) : NULL;
            }
            tables_create(tables, &model);
        } else if (record->view.version != wanted->view.version ||
                   !slice_equal(record->view.value, wanted->view.value)) {
            tables_update(tables, record, wanted->view.value, wanted->view.version);
        }
    }
}
