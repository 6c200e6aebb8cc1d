/* Transactions in their encoded form: mnesia.h builds one, and txn_apply runs it. */
#pragma once
#include "common/buf.h"
#include "mnesia-lite/tables.h"

struct mnesia_txn {
    struct buf steps;
    bool too_large; /* The steps are then incomplete. */
};

/* False, with nothing changed or announced, if a guard fails, a parent is missing or the steps are malformed. */
MUST_USE bool txn_apply(struct tables *tables, struct slice steps);
