#include "broker/node/alarms.h"

#include "broker/node/resources.h"
#include "broker/node/units.h"
#include "broker/store/tables.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define RESERVE_NAME "reserve"

enum {
    /* Measuring is paced so that even this rate cannot cross a limit unseen. */
    FASTEST_BYTES_PER_MS = 4 << 20,
    MIN_INTERVAL_MS = 5,
    ALARMED_INTERVAL_MS = 100,
    MAX_INTERVAL_MS = 1000,
    /* An alarm clears this far inside its limit, so that it does not flap. */
    MARGIN_PERCENT = 5,
    MAX_MARGIN_BYTES = 64 << 20,
    /* A process below this size has too little to give back. */
    TRIM_ABOVE_BYTES = 24 << 20,
    TRIM_INTERVAL_MS = 10000,
    ALARMED_TRIM_INTERVAL_MS = 500,
    RESERVE_BYTES = 4 << 20, /* More than a start writes: the identity, the tables' log and two checkpoints' growth. */
    RECORD_VERSION = 1,
};

struct alarms {
    struct alarms_options options;
    int memory_fd;
    uint64_t readings[ALARM_RESOURCES], trimmed_ms;
    bool on[ALARM_RESOURCES];
    bool reserved;      /* Making the reserve has been tried. */
    unsigned announced; /* The set of resources that on_change last heard of. */
    struct timer timer;
    struct mnesia_subscriber subscriber;
    struct mnesia_call call;
};

struct alarm_key {
    uint8_t bytes[sizeof(uint64_t) + 1];
};

const char *alarm_name(enum alarm_resource resource)
{
    return resource == ALARM_MEMORY ? "memory" : "disk";
}

static struct slice key_of(struct alarm_key *room, uint64_t node, enum alarm_resource resource)
{
    node = htobe64(node);
    memcpy(room->bytes, &node, sizeof node);
    room->bytes[sizeof node] = (uint8_t)resource;
    return slice_of(room->bytes, sizeof room->bytes);
}

static bool recorded(const struct alarms *alarms, uint64_t node, enum alarm_resource resource)
{
    struct alarm_key room;
    return mnesia_get(cluster_db(alarms->options.cluster), TABLE_ALARMS, key_of(&room, node, resource));
}

bool alarms_on(const struct alarms *alarms, uint64_t node, enum alarm_resource resource)
{
    return node == cluster_self(alarms->options.cluster) ? alarms->on[resource] : recorded(alarms, node, resource);
}

uint64_t alarms_reading(const struct alarms *alarms, enum alarm_resource resource)
{
    return alarms->readings[resource];
}

static void announce(struct alarms *alarms)
{
    static const char *const reasons[] = {NULL, "low on memory", "low on disk", "low on disk & memory"};
    const struct cluster *cluster = alarms->options.cluster;
    unsigned set = 0;
    for (enum alarm_resource resource = 0; resource < ALARM_RESOURCES; resource++) {
        for (size_t i = 0; i < cluster_size(cluster); i++)
            set |= (unsigned)alarms_on(alarms, cluster_member_at(cluster, i)->id, resource) << resource;
    }
    if (set == alarms->announced)
        return;
    alarms->announced = set;
    if (set)
        log_warning(alarms->options.log, "publishers are blocked: the cluster is %s", reasons[set]);
    else
        log_info(alarms->options.log, "publishers are unblocked");
    alarms->options.on_change(alarms->options.owner, reasons[set]);
}

static bool records_match(const struct alarms *alarms)
{
    uint64_t self = cluster_self(alarms->options.cluster);
    return recorded(alarms, self, ALARM_MEMORY) == alarms->on[ALARM_MEMORY] &&
           recorded(alarms, self, ALARM_DISK) == alarms->on[ALARM_DISK];
}

bool alarms_published(const struct alarms *alarms)
{
    return !alarms->call.pending && records_match(alarms);
}

static void publish(struct alarms *alarms)
{
    struct cluster *cluster = alarms->options.cluster;
    if (alarms->call.pending || !cluster_session(cluster) || records_match(alarms))
        return;
    struct mnesia_txn *txn = mnesia_txn_new();
    struct mnesia_ties ties = {.parents = {cluster_session_ref(cluster)}};
    for (enum alarm_resource resource = 0; resource < ALARM_RESOURCES; resource++) {
        struct alarm_key room;
        struct slice key = key_of(&room, cluster_self(cluster), resource);
        if (alarms->on[resource])
            mnesia_put(txn, TABLE_ALARMS, key, slice_of(&(uint8_t){RECORD_VERSION}, 1), &ties);
        else
            mnesia_delete(txn, TABLE_ALARMS, key);
    }
    mnesia_submit(cluster_db(cluster), txn, MNESIA_WAIT_EVERYWHERE, &alarms->call);
}

/* After a failure, the next measurement tries again. */
static void on_published(struct mnesia_call *call, enum mnesia_result result)
{
    if (result == MNESIA_OK)
        publish(CONTAINER_OF(call, struct alarms, call));
}

static void on_record(struct mnesia_subscriber *subscriber, UNUSED const struct mnesia_record *before,
                      UNUSED const struct mnesia_record *after)
{
    announce(CONTAINER_OF(subscriber, struct alarms, subscriber));
}

static uint64_t measure_memory(struct alarms *alarms)
{
    uint64_t resident = resources_resident_bytes(alarms->memory_fd), now_ms = loop_now_ms(alarms->options.loop);
    bool pressed = alarms->on[ALARM_MEMORY] || resident > alarms->options.limits->bytes[ALARM_MEMORY];
    uint64_t since_ms = now_ms - alarms->trimmed_ms;
    if (pressed ? since_ms < ALARMED_TRIM_INTERVAL_MS : resident < TRIM_ABOVE_BYTES || since_ms < TRIM_INTERVAL_MS)
        return resident;
    alarms->trimmed_ms = now_ms;
    resources_trim_memory();
    return resources_resident_bytes(alarms->memory_fd);
}

/* Returns how long the resource can go unwatched. */
static uint64_t judge(struct alarms *alarms, enum alarm_resource resource, uint64_t reading, uint64_t limit,
                      bool with_margin)
{
    uint64_t low = resource == ALARM_MEMORY ? reading : limit, high = resource == ALARM_MEMORY ? limit : reading;
    uint64_t margin = with_margin && alarms->on[resource] ? min_u64(limit / 100 * MARGIN_PERCENT, MAX_MARGIN_BYTES) : 0;
    bool on = low > high || high - low < margin;
    if (on != alarms->on[resource])
        log_warning(alarms->options.log, "%s alarm %s: %s %s, and the limit is %s", alarm_name(resource),
                    on ? "set" : "cleared", units_show_bytes(reading).text,
                    resource == ALARM_MEMORY ? "in use" : "free", units_show_bytes(limit).text);
    alarms->readings[resource] = reading;
    alarms->on[resource] = on;
    return on ? ALARMED_INTERVAL_MS : max_u64(MIN_INTERVAL_MS, (high - low) / FASTEST_BYTES_PER_MS);
}

void alarms_spend_reserve(int directory_fd)
{
    if (resources_free_disk_bytes(directory_fd) < RESERVE_BYTES)
        (void)unlinkat(directory_fd, RESERVE_NAME, 0);
}

/* Allocates without writing, so it is quick. A file system that cannot do that goes without. */
static void make_reserve(struct alarms *alarms)
{
    alarms->reserved = true;
    int fd = openat(alarms->options.directory_fd, RESERVE_NAME, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return;
    (void)fallocate(fd, 0, 0, RESERVE_BYTES);
    close(fd);
}

static void on_timer(struct timer *timer);

static void measure(struct alarms *alarms, bool with_margin)
{
    const struct alarms_options *options = &alarms->options;
    const uint64_t *limits = options->limits->bytes;
    uint64_t memory_ms = judge(alarms, ALARM_MEMORY, measure_memory(alarms), limits[ALARM_MEMORY], with_margin);
    uint64_t disk_ms = judge(alarms, ALARM_DISK, resources_free_disk_bytes(options->directory_fd),
                             limits[ALARM_DISK] + store_status(options->store).reserve_bytes, with_margin);
    timer_start(options->loop, &alarms->timer, min_u64(min_u64(memory_ms, disk_ms), MAX_INTERVAL_MS), on_timer);
    if (alarms->on[ALARM_DISK])
        store_drop_spares(options->store);
    else if (!alarms->reserved)
        make_reserve(alarms);
    publish(alarms);
    announce(alarms);
}

static void on_timer(struct timer *timer)
{
    measure(CONTAINER_OF(timer, struct alarms, timer), true);
}

void alarms_limits_changed(struct alarms *alarms)
{
    measure(alarms, false);
}

struct alarms *alarms_new(const struct alarms_options *options)
{
    struct alarms *alarms = xmalloc(sizeof *alarms);
    *alarms = (struct alarms){.options = *options,
                              .memory_fd = resources_open_memory(),
                              .subscriber.on_change = on_record,
                              .call.done = on_published};
    if (alarms->memory_fd < 0)
        log_warning(options->log, "/proc is not mounted, so there can be no memory alarm");
    mnesia_subscribe(cluster_db(options->cluster), TABLE_ALARMS, &alarms->subscriber);
    measure(alarms, false);
    return alarms;
}

void alarms_free(struct alarms *alarms)
{
    timer_stop(&alarms->timer);
    mnesia_abandon(&alarms->call);
    mnesia_unsubscribe(&alarms->subscriber);
    if (alarms->memory_fd >= 0)
        close(alarms->memory_fd);
    free(alarms);
}
