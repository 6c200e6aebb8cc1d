/* Retained messages: the last one of each topic, in a replicated table, so every node has all of them.
 * They take a bounded amount of room, counted with what indexes them. */
#pragma once
#include "broker/session/channel.h"

struct retained;

enum { RETAINED_MAX_MESSAGE_BYTES = 4 << 20 };

struct retained *retained_new(struct loop *loop, struct mnesia *db, uint64_t max_bytes);
/* End every retainer and walk first. */
void retained_free(struct retained *retained);

/* Embed a retainer in an owner that wants to hear of its changes, and list_init its `changes`. */
struct retainer {
    struct list changes;
    uint64_t pending_bytes;
    /* `stored` means that the change is in force on every node. Never runs inside a function of this header. */
    void (*done)(struct retainer *retainer, uint64_t token, bool stored);
};

/* Its changes go on, but `done` will not run. */
void retainer_deinit(struct retainer *retainer);
/* True while it should make no further change. `done` follows. */
bool retainer_must_wait(const struct retainer *retainer, const struct retained *retained);

MUST_USE bool retained_has_room(struct retained *retained, struct slice vhost, const struct publication *message);
/* An empty body removes the topic's message. `retainer` may be NULL. */
void retained_put(struct retained *retained, struct slice vhost, const struct publication *message,
                  struct retainer *retainer, uint64_t token);
/* `done` runs once this node has each change that reached the cluster's leader before. */
void retained_catch_up(struct retained *retained, struct mnesia_call *call);

/* A place among the messages that match a filter. It stays valid while they change. A zeroed walk has ended. */
struct retained_walk {
    struct retained_node *next;
};

void retained_walk_start(struct retained *retained, struct retained_walk *walk, struct slice vhost);
/* Takes one step, with the same pattern each time. True if it came to a message: its routing key, properties and body
 * are in *out, borrowed until control returns to the loop. */
bool retained_walk_step(struct retained *retained, struct retained_walk *walk, struct slice pattern,
                        struct message *out);
void retained_walk_end(struct retained_walk *walk);
