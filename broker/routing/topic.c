/* Topic exchanges: a trie of words, run as a nondeterministic automaton.
 *
 * Matching keeps the set of nodes that the words so far lead to. A node joins that set at most once per word, so the
 * time is at most words x nodes, whatever the patterns. */
#include "broker/routing/visit.h"
#include "broker/routing/words.h"

struct node {
    struct map words;
    struct node *star, *hash;
    uint64_t step;        /* The last one whose set it joined. */
    struct node *next[2]; /* Links of the sets of odd and even steps. */
    struct list bindings;
    uint64_t mark; /* Of the last message that followed the bindings: many of its CC keys may lead here. */
    struct node *parent;
    uint8_t word_bytes;
    bool repeats; /* It is a `#`. */
    uint8_t word[];
};

struct trie {
    struct node *root;
    uint64_t step;
};

/* An empty key has none. */
static struct key_words words_of(struct slice key)
{
    return (struct key_words){cursor_over(key), key.size > 0};
}

static struct node *node_new(struct node *parent, struct slice word)
{
    struct node *node = xcalloc(1, sizeof *node + word.size);
    list_init(&node->bindings);
    node->parent = parent;
    node->repeats = slice_equal(word, SLICE("#"));
    node->word_bytes = (uint8_t)word.size;
    memcpy(node->word, word.data, word.size);
    return node;
}

/* Where the parent keeps its child for a wildcard. NULL for a plain word. */
static struct node **wildcard_slot(struct node *parent, struct slice word)
{
    if (slice_equal(word, SLICE("*")))
        return &parent->star;
    return slice_equal(word, SLICE("#")) ? &parent->hash : NULL;
}

static struct node *descend(struct node *parent, struct slice word)
{
    struct node **slot = wildcard_slot(parent, word);
    struct node *child = slot ? *slot : map_get(&parent->words, word);
    if (child)
        return child;
    child = node_new(parent, word);
    if (slot)
        *slot = child;
    else
        map_put(&parent->words, slice_of(child->word, word.size), child);
    return child;
}

static void topic_bind(void *index, struct binding *binding)
{
    struct trie *trie = index;
    if (!trie->root)
        trie->root = node_new(NULL, SLICE(""));
    struct node *node = trie->root;
    for (struct key_words words = words_of(binding->spec.key); words.more;) {
        struct slice word = key_next_word(&words);
        if (!node->repeats || !slice_equal(word, SLICE("#"))) /* "#.#" means "#". */
            node = descend(node, word);
    }
    list_push(&node->bindings, &binding->link);
    binding->place = node;
}

static void topic_unbind(void *index, struct binding *binding)
{
    struct trie *trie = index;
    list_remove(&binding->link);
    struct node *node = binding->place;
    while (node && list_empty(&node->bindings) && !node->words.count && !node->star && !node->hash) {
        struct node *parent = node->parent;
        struct slice word = slice_of(node->word, node->word_bytes);
        struct node **slot = parent ? wildcard_slot(parent, word) : &trie->root;
        if (slot)
            *slot = NULL;
        else
            map_remove(&parent->words, word);
        map_deinit(&node->words);
        free(node);
        node = parent;
    }
}

/* Adds a node to a step's set, with the `#` after it, which may stand for no word. */
static struct node *join(struct node *set, struct node *node, uint64_t step)
{
    for (; node && node->step != step; node = node->hash) {
        node->step = step;
        node->next[step & 1] = set;
        set = node;
    }
    return set;
}

FLAT static void topic_match(void *index, struct slice key, struct route *route)
{
    struct trie *trie = index;
    uint64_t step = trie->step + 1;
    struct node *set = join(NULL, trie->root, step);
    for (struct key_words words = words_of(key); words.more && set; step++) {
        struct slice word = key_next_word(&words);
        struct node *after = NULL;
        for (struct node *node = set; node; node = node->next[step & 1]) {
            if (node->repeats)
                after = join(after, node, step + 1);
            if (node->words.count)
                after = join(after, map_get(&node->words, word), step + 1);
            after = join(after, node->star, step + 1);
        }
        set = after;
    }
    trie->step = step;
    for (; set; set = set->next[step & 1])
        if (route_first_visit(route, &set->mark))
            route_follow_all(route, &set->bindings);
}

const struct exchange_type topic_exchange = {
    .name = "topic",
    .by_key = true,
    .index_bytes = sizeof(struct trie),
    .bind = topic_bind,
    .unbind = topic_unbind,
    .match = topic_match,
};
