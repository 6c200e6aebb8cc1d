#include "cluster/census.h"

#include "cluster/tables.h"

#define CENSUS_KEY SLICE("census")
#define UPTIME_KEY SLICE("uptime")
#define GONE_PREFIX "gone"
enum { FLAG_RAM = 1, FLAG_ABSTAINS = 2, DUTY_SHIFT = 2, DUTY_MASK = 3 };

struct gone_key {
    uint8_t bytes[sizeof GONE_PREFIX - 1 + sizeof(uint64_t)];
};

static struct gone_key gone_key(uint64_t node)
{
    struct gone_key key = {GONE_PREFIX};
    node = htobe64(node);
    memcpy(key.bytes + sizeof GONE_PREFIX - 1, &node, sizeof node);
    return key;
}

void profile_encode(const struct profile *profile, struct buf *out)
{
    buf_shortstr(out, slice_from(profile->name));
    address_encode(&profile->address, out);
    buf_u64(out, profile->incarnation);
    buf_u64(out, profile->started_wall_ms);
    buf_u32(out, profile->feature_level);
    buf_u8(out, (uint8_t)((profile->ram ? FLAG_RAM : 0) | (profile->abstains ? FLAG_ABSTAINS : 0) |
                          profile->duty << DUTY_SHIFT));
}

void profile_decode(struct cursor *c, struct profile *out)
{
    address_decode_name(c, out->name);
    address_decode(c, &out->address);
    out->incarnation = cursor_u64(c);
    out->started_wall_ms = cursor_u64(c);
    out->feature_level = cursor_u32(c);
    uint8_t flags = cursor_u8(c);
    out->ram = flags & FLAG_RAM;
    out->abstains = flags & FLAG_ABSTAINS;
    out->duty = (enum duty)min_u64(flags >> DUTY_SHIFT & DUTY_MASK, DUTY_LEAVING);
}

static uint64_t node_of(const struct mnesia_record *record)
{
    struct cursor c = cursor_over(record->key);
    return cursor_u64(&c);
}

static const struct mnesia_record *next_oldest_member(const struct census *census, uint64_t after)
{
    const struct mnesia_record *record, *oldest = NULL;
    for (size_t position = 0; (record = mnesia_next(census->db, TABLE_MEMBERS, &position));)
        if (record->created > after && (!oldest || record->created < oldest->created))
            oldest = record;
    return oldest;
}

static bool read_entry(const struct census *census, const struct mnesia_record *record, struct census_entry *entry)
{
    struct cursor c = cursor_over(record->value);
    const struct profile *profile = &entry->profile;
    profile_decode(&c, &entry->profile);
    entry->member = (struct member){.id = node_of(record),
                                    .incarnation = profile->incarnation,
                                    .started_wall_ms = profile->started_wall_ms,
                                    .name = profile->name,
                                    .host = profile->address.host,
                                    .port = profile->address.port,
                                    .ram = profile->ram};
    const struct mnesia_record *session;
    for (size_t position = 0; (session = mnesia_next(census->db, TABLE_SESSIONS, &position));) {
        if (node_of(session) == entry->member.id && session->key.size == sizeof entry->session_key) {
            entry->member.session = session->created;
            entry->member.duty = profile->duty;
            memcpy(entry->session_key, session->key.data, sizeof entry->session_key);
        }
    }
    return cursor_ok(&c) && entry->member.id;
}

static void reread(struct census *census)
{
    census->count = 0;
    for (const struct mnesia_record *record = next_oldest_member(census, 0);
         record && census->count < COUNT_OF(census->entries); record = next_oldest_member(census, record->created))
        census->count += read_entry(census, record, &census->entries[census->count]);
    census->on_change(census);
}

static void on_member(struct mnesia_subscriber *subscriber, UNUSED const struct mnesia_record *before,
                      UNUSED const struct mnesia_record *after)
{
    reread(CONTAINER_OF(subscriber, struct census, members));
}

static void on_session(struct mnesia_subscriber *subscriber, UNUSED const struct mnesia_record *before,
                       UNUSED const struct mnesia_record *after)
{
    reread(CONTAINER_OF(subscriber, struct census, sessions));
}

void census_init(struct census *census, struct mnesia *db, void (*on_change)(struct census *census))
{
    census->db = db;
    census->on_change = on_change;
    census->members.on_change = on_member;
    census->sessions.on_change = on_session;
    mnesia_subscribe(db, TABLE_MEMBERS, &census->members);
    mnesia_subscribe(db, TABLE_SESSIONS, &census->sessions);
}

void census_deinit(struct census *census)
{
    mnesia_unsubscribe(&census->members);
    mnesia_unsubscribe(&census->sessions);
}

const struct census_entry *census_get(const struct census *census, uint64_t node)
{
    for (size_t i = 0; i < census->count; i++)
        if (census->entries[i].member.id == node)
            return &census->entries[i];
    return NULL;
}

const struct census_entry *census_named(const struct census *census, const char *name)
{
    for (size_t i = 0; i < census->count; i++)
        if (strcmp(census->entries[i].profile.name, name) == 0)
            return &census->entries[i];
    return NULL;
}

bool census_gone(const struct census *census, uint64_t node)
{
    struct gone_key key = gone_key(node);
    return mnesia_get(census->db, TABLE_CLUSTER, slice_of(&key, sizeof key)) != NULL;
}

bool census_other_disk(const struct census *census, uint64_t node)
{
    for (size_t i = 0; i < census->count; i++) {
        const struct member *member = &census->entries[i].member;
        if (member->id != node && !member->ram && member->incarnation)
            return true;
    }
    return false;
}

uint32_t census_feature_level(const struct census *census)
{
    uint32_t level = 0;
    for (size_t i = 0; i < census->count; i++)
        if (i == 0 || census->entries[i].profile.feature_level < level)
            level = census->entries[i].profile.feature_level;
    return level;
}

uint64_t census_uptime(const struct census *census)
{
    const struct mnesia_record *record = mnesia_get(census->db, TABLE_CLUSTER, UPTIME_KEY);
    return record ? record->created : 0;
}

struct mnesia_ref census_uptime_ref(void)
{
    return (struct mnesia_ref){TABLE_CLUSTER, UPTIME_KEY};
}

struct mnesia_ref census_session_ref(const struct census_entry *entry)
{
    return (struct mnesia_ref){TABLE_SESSIONS, slice_of(entry->session_key, sizeof entry->session_key)};
}

static uint64_t census_version(const struct census *census)
{
    const struct mnesia_record *record = mnesia_get(census->db, TABLE_CLUSTER, CENSUS_KEY);
    return record ? record->version : 0;
}

struct mnesia_txn *census_txn(const struct census *census)
{
    struct mnesia_txn *txn = mnesia_txn_new();
    uint64_t version = census_version(census);
    if (version)
        mnesia_guard_version(txn, TABLE_CLUSTER, CENSUS_KEY, version);
    else
        mnesia_guard_absent(txn, TABLE_CLUSTER, CENSUS_KEY);
    mnesia_put(txn, TABLE_CLUSTER, CENSUS_KEY, SLICE(""), NULL);
    return txn;
}

void census_put(struct mnesia_txn *txn, uint64_t node, const struct profile *profile)
{
    uint64_t key = htobe64(node);
    struct buf value = {0};
    profile_encode(profile, &value);
    mnesia_put(txn, TABLE_MEMBERS, slice_of(&key, sizeof key), buf_slice(&value), NULL);
    buf_deinit(&value);
}

void census_remove(struct mnesia_txn *txn, uint64_t node)
{
    uint64_t key = htobe64(node);
    struct gone_key gone = gone_key(node);
    mnesia_put(txn, TABLE_CLUSTER, slice_of(&gone, sizeof gone), SLICE(""), NULL);
    mnesia_delete(txn, TABLE_MEMBERS, slice_of(&key, sizeof key));
}

void census_restart_uptime(struct mnesia_txn *txn)
{
    mnesia_delete(txn, TABLE_CLUSTER, UPTIME_KEY);
    mnesia_put(txn, TABLE_CLUSTER, UPTIME_KEY, SLICE(""), NULL);
}

void census_open_session(const struct census *census, struct mnesia_txn *txn, uint64_t node)
{
    uint64_t key[] = {htobe64(node), htobe64(census_version(census))};
    struct mnesia_ties ties = {.parents = {{TABLE_MEMBERS, slice_of(key, sizeof key[0])}, census_uptime_ref()}};
    mnesia_put(txn, TABLE_SESSIONS, slice_of(key, sizeof key), SLICE(""), &ties);
}

void census_end_session(struct mnesia_txn *txn, const struct census_entry *entry)
{
    if (entry->member.session)
        mnesia_delete(txn, TABLE_SESSIONS, census_session_ref(entry).key);
}
