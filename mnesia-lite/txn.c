#include "mnesia-lite/txn.h"

#include "common/cursor.h"

#include <stdlib.h>

/* Stored and sent, so the numbers never change. */
enum step_kind { STEP_ABSENT = 1, STEP_CREATED, STEP_VERSION, STEP_CHILDREN, STEP_PUT, STEP_DELETE };

enum { STEP_OVERHEAD_BYTES = 32 };

struct step {
    uint8_t kind;
    struct mnesia_ref target;
    uint8_t child_table; /* 0 stands for all tables. */
    uint64_t number;
    struct slice value;
    struct mnesia_ties ties;
};

struct mnesia_txn *mnesia_txn_new(void)
{
    return xcalloc(1, sizeof(struct mnesia_txn));
}

void mnesia_txn_free(struct mnesia_txn *txn)
{
    if (txn)
        buf_deinit(&txn->steps);
    free(txn);
}

size_t mnesia_txn_bytes(const struct mnesia_txn *txn)
{
    return txn->steps.size;
}

static void put_ref(struct buf *out, struct mnesia_ref ref)
{
    ASSERT(ref.table < MNESIA_TABLES);
    buf_u8(out, ref.table);
    if (ref.table)
        buf_longstr(out, ref.key);
}

static struct mnesia_ref read_ref(struct cursor *c)
{
    struct mnesia_ref ref = {.table = cursor_u8(c)};
    if (ref.table >= MNESIA_TABLES)
        cursor_fail(c);
    else if (ref.table)
        ref.key = cursor_longstr(c);
    return ref;
}

static void add_step(struct mnesia_txn *txn, struct step step)
{
    ASSERT(tables_number_valid(step.target.table));
    struct buf *out = &txn->steps;
    size_t bytes = STEP_OVERHEAD_BYTES + step.target.key.size + step.value.size;
    for (size_t i = 0; i < MNESIA_PARENTS; i++)
        bytes += step.ties.parents[i].key.size;
    if (out->size + bytes > MNESIA_MAX_TXN_BYTES)
        txn->too_large = true;
    if (txn->too_large)
        return;
    buf_u8(out, step.kind);
    put_ref(out, step.target);
    if (step.kind == STEP_CHILDREN)
        buf_u8(out, step.child_table);
    if (step.kind == STEP_CREATED || step.kind == STEP_VERSION || step.kind == STEP_CHILDREN)
        buf_u64(out, step.number);
    if (step.kind == STEP_PUT) {
        buf_longstr(out, step.value);
        buf_u8(out, step.ties.while_used);
        for (size_t i = 0; i < MNESIA_PARENTS; i++)
            put_ref(out, step.ties.parents[i]);
    }
}

static struct step read_step(struct cursor *c)
{
    struct step step = {.kind = cursor_u8(c)};
    step.target = read_ref(c);
    switch (step.kind) {
    case STEP_CHILDREN:
        step.child_table = cursor_u8(c);
        step.number = cursor_u64(c);
        break;
    case STEP_CREATED:
    case STEP_VERSION:
        step.number = cursor_u64(c);
        break;
    case STEP_PUT:
        step.value = cursor_longstr(c);
        step.ties.while_used = cursor_u8(c) != 0;
        for (size_t i = 0; i < MNESIA_PARENTS; i++)
            step.ties.parents[i] = read_ref(c);
        break;
    case STEP_ABSENT:
    case STEP_DELETE:
        break;
    default:
        cursor_fail(c);
    }
    if (!step.target.table || step.child_table >= MNESIA_TABLES)
        cursor_fail(c);
    return step;
}

void mnesia_guard_absent(struct mnesia_txn *txn, uint8_t table, struct slice key)
{
    add_step(txn, (struct step){.kind = STEP_ABSENT, .target = {table, key}});
}

void mnesia_guard_created(struct mnesia_txn *txn, uint8_t table, struct slice key, uint64_t created)
{
    add_step(txn, (struct step){.kind = STEP_CREATED, .target = {table, key}, .number = created});
}

void mnesia_guard_version(struct mnesia_txn *txn, uint8_t table, struct slice key, uint64_t version)
{
    add_step(txn, (struct step){.kind = STEP_VERSION, .target = {table, key}, .number = version});
}

void mnesia_guard_unused(struct mnesia_txn *txn, uint8_t table, struct slice key)
{
    add_step(txn, (struct step){.kind = STEP_CHILDREN, .target = {table, key}});
}

void mnesia_guard_children(struct mnesia_txn *txn, uint8_t table, struct slice key, uint8_t child_table, uint64_t limit)
{
    ASSERT(tables_number_valid(child_table));
    add_step(txn,
             (struct step){.kind = STEP_CHILDREN, .target = {table, key}, .child_table = child_table, .number = limit});
}

void mnesia_put(struct mnesia_txn *txn, uint8_t table, struct slice key, struct slice value,
                const struct mnesia_ties *ties)
{
    struct step step = {.kind = STEP_PUT, .target = {table, key}, .value = value};
    if (ties)
        step.ties = *ties;
    add_step(txn, step);
}

void mnesia_delete(struct mnesia_txn *txn, uint8_t table, struct slice key)
{
    add_step(txn, (struct step){.kind = STEP_DELETE, .target = {table, key}});
}

static bool create(struct tables *tables, const struct step *step)
{
    struct record model = {.table = step->target.table, .while_used = step->ties.while_used};
    for (size_t i = 0; i < MNESIA_PARENTS; i++) {
        struct mnesia_ref parent = step->ties.parents[i];
        model.parents[i] = parent.table ? tables_find(tables, parent.table, parent.key) : NULL;
        if (parent.table && !model.parents[i])
            return false;
    }
    tables->stamp++;
    model.view = (struct mnesia_record){step->target.key, step->value, tables->stamp, tables->stamp};
    tables_create(tables, &model);
    return true;
}

/* A step that fails has changed nothing. */
static bool run_step(struct tables *tables, const struct step *step)
{
    struct record *record = tables_find(tables, step->target.table, step->target.key);
    switch (step->kind) {
    case STEP_ABSENT:
        return !record;
    case STEP_CREATED:
        return record && record->view.created == step->number;
    case STEP_VERSION:
        return record && record->view.version == step->number;
    case STEP_CHILDREN:
        return !record || record_children(record, step->child_table) <= step->number;
    case STEP_PUT:
        if (!record)
            return create(tables, step);
        tables_update(tables, record, step->value, ++tables->stamp);
        return true;
    default:
        if (record)
            tables_delete(tables, record);
        return true;
    }
}

static bool run_steps(struct tables *tables, struct slice steps)
{
    for (struct cursor c = cursor_over(steps); cursor_left(&c);) {
        struct step step = read_step(&c);
        if (!run_step(tables, &step))
            return false;
    }
    return true;
}

static bool can_fail(const struct step *step)
{
    if (step->kind == STEP_PUT)
        return step->ties.parents[0].table || step->ties.parents[1].table;
    return step->kind != STEP_DELETE;
}

/* Subscribers hear of each write as it is made, so the outcome must be certain before the first. Where a step can fail
 * after a write, the steps up to it are first run on trial. */
bool txn_apply(struct tables *tables, struct slice steps)
{
    struct cursor c = cursor_over(steps);
    size_t uncertain_bytes = 0;
    for (bool written = false; cursor_left(&c);) {
        struct step step = read_step(&c);
        if (written && can_fail(&step))
            uncertain_bytes = steps.size - cursor_left(&c);
        written = written || step.kind == STEP_PUT || step.kind == STEP_DELETE;
    }
    if (!cursor_ok(&c))
        return false;
    if (uncertain_bytes) {
        tables_begin_trial(tables);
        bool passed = run_steps(tables, slice_of(steps.data, uncertain_bytes));
        tables_end_trial(tables);
        if (!passed)
            return false;
    }
    return run_steps(tables, steps);
}
