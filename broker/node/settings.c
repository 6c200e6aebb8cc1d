#include "broker/node/settings.h"

#include "broker/node/keys.h"
#include "broker/node/units.h"
#include "cluster/lifecycle.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

struct entry {
    const struct key *key;
    char *name, *value;
    enum settings_source source;
};

struct settings {
    struct entry *entries;
    size_t count;
};

struct settings *settings_new(void)
{
    return xcalloc(1, sizeof(struct settings));
}

static void remove_entry(struct settings *settings, struct entry *entry)
{
    free(entry->name);
    free(entry->value);
    memmove(entry, entry + 1, (size_t)(settings->entries + --settings->count - entry) * sizeof *entry);
}

void settings_free(struct settings *settings)
{
    while (settings->count)
        remove_entry(settings, &settings->entries[settings->count - 1]);
    free(settings->entries);
    free(settings);
}

static struct entry *find_entry(const struct settings *settings, const char *name)
{
    for (size_t i = 0; i < settings->count; i++) {
        if (strcmp(settings->entries[i].name, name) == 0)
            return &settings->entries[i];
    }
    return NULL;
}

/* The choice as the list spells it. Empty if the value is none of them. */
static struct slice choose(const char *choices, const char *value)
{
    while (choices && *choices) {
        size_t length = strcspn(choices, ",");
        if (length == strlen(value) && strncasecmp(choices, value, length) == 0)
            return slice_of(choices, length);
        choices += length + strspn(choices + length, ", ");
    }
    return SLICE("");
}

bool settings_parse_listener(const char *text, struct listener_address *out)
{
    const char *colon = strrchr(text, ':');
    struct slice host = slice_of(text, colon ? (size_t)(colon - text) : 0);
    if (host.size > 2 && text[0] == '[' && text[host.size - 1] == ']')
        host = slice_of(text + 1, host.size - 2);
    uint64_t port = 0;
    bool valid = slice_to_u64(slice_from(colon ? colon + 1 : text), &port) && port && port <= UINT16_MAX;
    *out = (struct listener_address){.port = (uint16_t)port};
    snprintf(out->host, sizeof out->host, "%.*s", SLICE_ARGS(host));
    return valid && host.size < sizeof out->host && (host.size || !colon);
}

static bool read_number(const struct key *key, const char *value, uint64_t *out)
{
    *out = key->max;
    if (key->choices && strcmp(value, key->choices) == 0)
        return true;
    return key->type == KEY_BYTES ? units_bytes(value, out) : slice_to_u64(slice_from(value), out);
}

/* On success *normal is the value as it is kept. */
static bool check_value(const struct key *key, const char *value, struct slice *normal, struct error *wanted)
{
    uint64_t number;
    double ratio;
    struct listener_address listener;
    struct cluster_address node;
    *normal = slice_from(value);
    switch (key->type) {
    case KEY_BOOL:
        *normal = choose("true, on, yes", value).size ? SLICE("true") : SLICE("false");
        return choose("true, on, yes, false, off, no", value).size || error_set(wanted, 0, "true or false");
    case KEY_NUMBER:
    case KEY_BYTES:
        return (read_number(key, value, &number) && number >= key->min && number <= key->max) ||
               error_set(wanted, 0, "%s from %" PRIu64 " to %" PRIu64,
                         key->type == KEY_BYTES ? "a size, such as 4096 or 64MB, in bytes" : "a whole number", key->min,
                         key->max);
    case KEY_RATIO:
        return (units_ratio(value, &ratio) && ratio <= (double)key->max) ||
               error_set(wanted, 0, "a decimal, such as 0.4, from 0 to %" PRIu64, key->max);
    case KEY_CHOICE:
        *normal = choose(key->choices, value);
        return normal->size || error_set(wanted, 0, "one of %s", key->choices);
    case KEY_LISTENER:
        return settings_parse_listener(value, &listener) ||
               error_set(wanted, 0, "PORT or ADDRESS:PORT, with a port from 1 to 65535");
    case KEY_NODE:
        return cluster_address_parse(value, &node, wanted) || error_set(wanted, 0, "[NAME@]HOST[:PORT]");
    default:
        if (key->max && normal->size > key->max)
            return error_set(wanted, 0, "at most %" PRIu64 " bytes", key->max);
        return *value || key->type == KEY_UNUSED || error_set(wanted, 0, "some text");
    }
}

/* A list such as the seeds comes whole from one source, and "none" yields to a stronger source's members. */
static bool overrides(const struct key *key, const char *name, enum settings_source source, const struct entry *old)
{
    if (strcmp(old->name, name) == 0)
        return true;
    if (old->source >= source)
        return false;
    size_t length = strlen(old->name);
    return (key->rival && strcmp(key->rival, old->name) == 0) || (key == old->key && key->type == KEY_NODE) ||
           (strcmp(old->value, "none") == 0 && strncmp(old->name, name, length) == 0 && name[length] == '.' &&
            key->type == KEY_LISTENER);
}

static bool check_key(const struct key *key, const char *name, const char *value, struct error *error)
{
    if (!key)
        return error_set(error, 0, "unknown setting '%.200s'; the nearest is '%s'", name, key_nearest(name)->name);
    if (key->type == KEY_REFUSED && !choose(key->choices, value).size)
        return error_set(error, 0, "Warren cannot honour '%.200s', and ignoring it would weaken security; remove it",
                         name);
    /* Taken as it stands, it would make the ciphertext the password. */
    return key->type != KEY_SECRET || !slice_starts_with(slice_from(value), SLICE("encrypted:")) ||
           error_set(error, 0, "Warren cannot decrypt '%.200s'; give it as it is, or as $(VARIABLE)", name);
}

bool settings_set(struct settings *settings, enum settings_source source, const char *name, const char *value,
                  struct error *error)
{
    const struct key *key = key_find(name);
    struct slice normal;
    struct error wanted;
    if (!check_key(key, name, value, error))
        return false;
    if (!check_value(key, value, &normal, &wanted))
        return error_set(error, 0, "%.200s must be %s, not '%.200s'", name, wanted.text, value);
    if (settings->count == SETTINGS_MAX)
        return error_set(error, 0, "there are more than %d settings", SETTINGS_MAX);

    struct entry entry = {key, xstrdup(name), (char *)slice_copy(normal).data, source};
    memcpy(entry.name, key->name, key_stem(key));
    for (size_t i = settings->count; i-- > 0;) {
        if (overrides(key, entry.name, source, &settings->entries[i]))
            remove_entry(settings, &settings->entries[i]);
    }
    settings->entries = xrealloc(settings->entries, (settings->count + 1) * sizeof entry);
    settings->entries[settings->count++] = entry;
    return true;
}

/* Appends the key that a variable's name spells. False if it spells none that is used. */
static bool key_of_variable(struct slice variable, struct buf *out)
{
    const struct slice prefix = SLICE("WARREN_");
    for (const struct key *key = keys_all(); key->name; key++) {
        size_t stem = key_stem(key), at = prefix.size;
        bool same = slice_starts_with(variable, prefix) && key->type != KEY_UNUSED &&
                    (key_is_family(key) ? variable.size > at + stem : variable.size == at + stem);
        for (size_t i = 0; same && i < stem; i++)
            same = variable.data[at++] == (key->name[i] == '.' ? '_' : toupper(key->name[i]));
        if (!same && !(key->alias && slice_equal(variable, slice_from(key->alias))))
            continue;
        buf_printf(out, "%.*s", (int)stem, key->name);
        while (same && at < variable.size)
            buf_printf(out, "%c", tolower(variable.data[at++]));
        return true;
    }
    return false;
}

bool settings_read_environment(struct settings *settings, const char *const *environment, struct error *error)
{
    struct buf key = {0};
    struct error cause;
    bool ok = true;
    for (; ok && *environment; environment++) {
        struct slice variable = slice_of(*environment, strcspn(*environment, "="));
        const char *value = *environment + variable.size;
        key.size = 0;
        if (*value++ && *value && key_of_variable(variable, &key))
            ok = settings_set(settings, SETTINGS_ENVIRONMENT, (const char *)key.data, value, &cause) ||
                 error_set(error, 0, "%.*s in the environment: %s", SLICE_ARGS(variable), cause.text);
    }
    buf_deinit(&key);
    return ok;
}

bool settings_given(const struct settings *settings, const char *key)
{
    ASSERT(key_find(key));
    return find_entry(settings, key);
}

const char *settings_text(const struct settings *settings, const char *key)
{
    return settings_given(settings, key) ? find_entry(settings, key)->value : key_find(key)->preset;
}

bool settings_is(const struct settings *settings, const char *key, const char *value)
{
    const char *text = settings_text(settings, key);
    return text && strcmp(text, value) == 0;
}

uint64_t settings_number(const struct settings *settings, const char *key)
{
    const char *text = settings_text(settings, key);
    uint64_t number;
    return text && read_number(key_find(key), text, &number) ? number : 0;
}

double settings_ratio(const struct settings *settings, const char *key)
{
    const char *text = settings_text(settings, key);
    double ratio;
    return text && units_ratio(text, &ratio) ? ratio : 0;
}

bool settings_next(const struct settings *settings, const char *prefix, size_t *position, struct setting *out)
{
    while (*position < settings->count) {
        const struct entry *entry = &settings->entries[(*position)++];
        if (slice_starts_with(slice_from(entry->name), slice_from(prefix))) {
            *out = (struct setting){entry->name, entry->name + strlen(prefix), entry->value,
                                    entry->key->type == KEY_UNUSED};
            return true;
        }
    }
    return false;
}

void settings_print(const struct settings *settings, struct buf *out)
{
    for (size_t i = 0; i < settings->count; i++) {
        const struct entry *entry = &settings->entries[i];
        if (entry->key->type == KEY_UNUSED)
            buf_printf(out, "# %s is not used\n", entry->name);
        else
            buf_printf(out, "%s = %s\n", entry->name, entry->key->type == KEY_SECRET ? "(hidden)" : entry->value);
    }
}
