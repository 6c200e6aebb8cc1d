#include "broker/session/spread.h"

#include "broker/store/tables.h"

/* Twice the length of a lease: a member that lags by this much has lost its own. */
enum { SPREAD_MS = 3000 };

static void on_aged(struct timer *timer);

static void start_ageing(struct spread *spread)
{
    if (timer_pending(&spread->timer) || spread->latest <= spread->everywhere)
        return;
    spread->ageing = spread->latest;
    timer_start(spread->loop, &spread->timer, SPREAD_MS, on_aged);
}

static void on_aged(struct timer *timer)
{
    struct spread *spread = CONTAINER_OF(timer, struct spread, timer);
    spread_confirm(spread, spread->ageing);
    start_ageing(spread);
}

static void on_change(struct mnesia_subscriber *subscriber, UNUSED const struct mnesia_record *before,
                      const struct mnesia_record *after)
{
    struct spread *spread = CONTAINER_OF(subscriber, struct spread_watch, subscriber)->spread;
    if (!after)
        return;
    spread->latest = max_u64(spread->latest, after->created);
    start_ageing(spread);
}

void spread_init(struct spread *spread, struct loop *loop, struct cluster *cluster)
{
    const uint8_t tables[COUNT_OF(spread->watches)] = {TABLE_QUEUES, TABLE_EXCHANGES, TABLE_BINDINGS};
    *spread = (struct spread){.loop = loop, .cluster = cluster};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        spread->watches[i] = (struct spread_watch){.subscriber.on_change = on_change, .spread = spread};
        mnesia_subscribe(cluster_db(cluster), tables[i], &spread->watches[i].subscriber);
    }
}

void spread_deinit(struct spread *spread)
{
    timer_stop(&spread->timer);
    for (size_t i = 0; i < COUNT_OF(spread->watches); i++)
        mnesia_unsubscribe(&spread->watches[i].subscriber);
}

bool spread_in_doubt(const struct spread *spread, uint64_t stamp)
{
    return stamp > spread->everywhere && cluster_size(spread->cluster) > 1 &&
           mnesia_current(cluster_db(spread->cluster));
}

void spread_confirm(struct spread *spread, uint64_t latest)
{
    spread->everywhere = max_u64(spread->everywhere, latest);
}

void spread_reset(struct spread *spread)
{
    timer_stop(&spread->timer);
    spread->latest = spread->everywhere = 0;
}
