/* A node's settings. keys.h lists the keys, and settings_file.h reads them from a file.
 * Each value is checked as it is set, so reading one cannot fail. Set the file first and the flags last. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

struct settings;

enum settings_source { SETTINGS_FILE, SETTINGS_ENVIRONMENT, SETTINGS_FLAG };

enum { SETTINGS_MAX = 1024 };

struct settings *settings_new(void);
void settings_free(struct settings *settings);

/* Replaces the key's value. False, with nothing changed, if the key is unknown or the value is wrong for it. */
MUST_USE bool settings_set(struct settings *settings, enum settings_source source, const char *key, const char *value,
                           struct error *error);

/* Takes WARREN_ and a key in capitals with "_" for ".", from a NULL-terminated list of NAME=VALUE. Other names are left
 * alone, because container platforms invent them. */
MUST_USE bool settings_read_environment(struct settings *settings, const char *const *environment, struct error *error);

/* The key must be known. Texts are borrowed until it is set again. A key without value or default gives NULL or 0. */
bool settings_given(const struct settings *settings, const char *key);
const char *settings_text(const struct settings *settings, const char *key);
bool settings_is(const struct settings *settings, const char *key, const char *value);
uint64_t settings_number(const struct settings *settings, const char *key);
double settings_ratio(const struct settings *settings, const char *key);

struct setting {
    const char *key, *suffix, *value; /* Truth is "true", and a choice is spelled as in the table. */
    bool unused;
};

/* Yields the given settings whose keys start with the prefix, in the order that they came. Start with *position = 0. */
bool settings_next(const struct settings *settings, const char *prefix, size_t *position, struct setting *out);

/* Appends what was given as `key = value` lines, without secrets. */
void settings_print(const struct settings *settings, struct buf *out);

struct listener_address {
    char host[256]; /* Empty if the text was only a port. */
    uint16_t port;
};

/* Reads PORT, HOST:PORT, [IPV6]:PORT or RabbitMQ's IPV6:PORT. */
bool settings_parse_listener(const char *text, struct listener_address *out);
