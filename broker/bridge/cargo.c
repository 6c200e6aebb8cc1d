#include "broker/bridge/cargo.h"

struct item {
    uint64_t tag;         /* The last delivery that it stands for. */
    struct blob *message; /* NULL once it is safe. */
    bool awaited;
};

static struct item *item_at(const struct cargo *cargo, size_t index)
{
    return RING_AT(&cargo->items, struct item, index);
}

void cargo_deinit(struct cargo *cargo)
{
    for (size_t i = 0; i < cargo->items.count; i++)
        blob_unref(item_at(cargo, i)->message);
    ring_deinit(&cargo->items);
    *cargo = (struct cargo){0};
}

void cargo_add(struct cargo *cargo, uint64_t tag, struct blob *message)
{
    if (message)
        *RING_PUSH(&cargo->items, struct item) = (struct item){.tag = tag, .message = message};
    else if (cargo->items.count)
        item_at(cargo, cargo->items.count - 1)->tag = tag;
    else
        cargo->safe_tag = tag;
    cargo->bytes += message ? message->size + sizeof(struct item) : 0;
}

struct message cargo_next(struct cargo *cargo)
{
    struct item *item = item_at(cargo, cargo->sent++);
    item->awaited = true;
    cargo->awaited++;
    struct message message;
    bool valid = message_decode(blob_slice(item->message), &message);
    ASSERT(valid);
    return message;
}

size_t cargo_confirm(struct cargo *cargo, uint64_t number, bool multiple, bool accepted)
{
    if (number <= cargo->past_confirms || number - cargo->past_confirms > cargo->sent)
        return 0;
    size_t last = number - cargo->past_confirms - 1;
    size_t safe = 0;
    for (size_t i = multiple ? 0 : last; i <= last; i++) {
        struct item *item = item_at(cargo, i);
        if (!item->awaited)
            continue;
        item->awaited = false;
        cargo->awaited--;
        cargo->refused += !accepted;
        if (accepted) {
            cargo->bytes -= item->message->size + sizeof *item;
            blob_unref(item->message);
            item->message = NULL;
            safe++;
        }
    }
    for (; cargo->sent && !item_at(cargo, 0)->message; cargo->sent--, cargo->past_confirms++) {
        cargo->safe_tag = item_at(cargo, 0)->tag;
        ring_pop(&cargo->items);
    }
    return safe;
}

void cargo_retry(struct cargo *cargo)
{
    ASSERT(!cargo->awaited);
    struct cargo left = {.past_confirms = cargo->past_confirms + cargo->sent, .safe_tag = cargo->safe_tag};
    for (size_t i = 0; i < cargo->items.count; i++)
        cargo_add(&left, item_at(cargo, i)->tag, item_at(cargo, i)->message);
    ring_deinit(&cargo->items);
    *cargo = left;
}
