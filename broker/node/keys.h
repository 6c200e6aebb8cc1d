/* The one table of setting keys. settings.h holds their values. */
#pragma once
#include "common/buf.h"

enum key_type {
    KEY_TEXT,
    KEY_SECRET, /* Text that is never shown. */
    KEY_BOOL,
    KEY_NUMBER,
    KEY_BYTES,
    KEY_RATIO,
    KEY_CHOICE,
    KEY_LISTENER, /* PORT or ADDRESS:PORT. */
    KEY_NODE,     /* [NAME@]HOST[:PORT]. */
    KEY_UNUSED,   /* RabbitMQ's, and harmless to ignore. */
    KEY_REFUSED,  /* RabbitMQ's, and unsafe to ignore unless it has one of `choices`. */
};

struct key {
    const char *name; /* One that ends in "*" is a family: anything may stand there. */
    enum key_type type;
    const char *preset;  /* The default, or NULL. */
    const char *help;    /* NULL for a key that the example leaves out. */
    const char *example; /* For a key without a default. For a family, "SUFFIX = VALUE". */
    const char *choices; /* Joined by ", ". For a number, a word for its maximum. */
    uint64_t min, max; /* For numbers and bytes. A ratio has only a maximum, and a text may have one for its length. */
    const char *rival; /* A key that says the same in another way. */
    const char *alias; /* Another name in the environment. */
};

/* Ends with a key whose name is NULL. Earlier keys take precedence. */
const struct key *keys_all(void);

/* Ignores case. NULL if there is none. */
const struct key *key_find(const char *name);
/* The length of the name without a family's "*". */
size_t key_stem(const struct key *key);
bool key_is_family(const struct key *key);

/* The usable key whose name is most like this one. */
const struct key *key_nearest(const char *name);

/* Appends the text of cluster.conf.example. */
void keys_print_example(struct buf *out);
