/* One scrape of a node's Prometheus metrics. scrape.c measures and exposition.c writes, each over many passes.
 * As in RabbitMQ, a node reports only its own clients and the queues whose masters it has. */
#pragma once
#include "broker/admin/families.h"
#include "broker/admin/request.h"

#define MEASURE_ABSENT INT64_MIN

/* The objects of one subject. */
struct series_table {
    size_t width;
    unsigned measures[MEASURES]; /* Those that are wanted. */
    struct buf rows;             /* Each is its labels as a longstr, then `width` values as i64. */
};

struct scrape {
    enum { SCRAPE_AGGREGATED, SCRAPE_PER_OBJECT, SCRAPE_DETAILED } detail;
    json_t *groups, *vhosts; /* What a detailed scrape asks for. No virtual host stands for all. */
    int64_t node[MEASURES];
    struct series_table tables[SUBJECTS];

    struct handle **queues; /* References, of which the first `unmeasured` are left. */
    size_t unmeasured;
    const struct family *family; /* What is being written, */
    size_t written_bytes;        /* and how much of its table is done. */
};

/* The step that runs a scrape. The answer is an array of strings that make up the text. */
void scrape_start(struct request *request);

/* exposition.c */
bool scrape_wants(const struct scrape *scrape, const char *groups);
void exposition_put_label(struct buf *labels, const char *name, struct slice value);
void exposition_start(struct request *request);
