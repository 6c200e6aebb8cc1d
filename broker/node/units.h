/* Numbers as people write them in settings and commands. Each reads the whole text, and is false if it cannot. */
#pragma once
#include "common/base.h"

/* A decimal that is not negative, such as 0.4. */
MUST_USE bool units_ratio(const char *text, double *out);

/* A decimal and an optional unit, in any case. As in RabbitMQ, kB, MB, GB and TB are powers of 1,000, while k, Ki, KiB
 * and their like are powers of 1,024. The result is at most INT64_MAX. */
MUST_USE bool units_bytes(const char *text, uint64_t *out);

/* A count of bytes for people: "1.5 GB". */
struct units_text {
    char text[24];
};

struct units_text units_show_bytes(uint64_t bytes);
