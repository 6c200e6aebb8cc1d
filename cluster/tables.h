/* The numbers of the cluster layer's tables. They are stored and sent, so they never change. */
#pragma once

enum {
    TABLE_CLUSTER = 1,  /* Facts about the whole cluster. */
    TABLE_MEMBERS = 2,  /* By node id. */
    TABLE_SESSIONS = 3, /* One record for each member that is up. */
    TABLE_GROUPS = 4,   /* One row for each queue. */
    TABLE_FIRST_FREE = 8,
};
