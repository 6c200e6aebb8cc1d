/* The side of lifecycle.h's operations that the review drives. */
#pragma once
#include "cluster/state.h"

/* Takes the running operation as far as it can go now. */
void operations_review(struct cluster *cluster, const struct view *view);
/* Drops every operation without its callback. */
void operations_free(struct cluster *cluster);
