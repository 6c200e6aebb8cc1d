/* Runs the input as transactions, each with a one-byte length. A failed one must change nothing, and a replica that
 * follows by images must end up with the same tables. The input is also tried as an image. */
#include "mnesia-lite/state.h"
#include "mnesia-lite/txn.h"

static struct blob *image_of(const struct state *state)
{
    return state_encode(state, &(struct journal_point){1, 1, {1, {{.node = 1, .life = 1}}}});
}

static void require_image(const struct state *state, const struct blob *expected)
{
    struct blob *image = image_of(state);
    ASSERT(slice_equal(blob_slice(image), blob_slice(expected)));
    blob_unref(image);
}

static bool follow(struct state *follower, struct slice image)
{
    struct state decoded;
    struct journal_point point;
    state_init(&decoded);
    bool valid = state_decode(&decoded, &point, image);
    if (valid)
        state_become(follower, &decoded);
    state_deinit(&decoded);
    return valid;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { MAX_TRANSACTIONS = 32 };
    struct state leader, follower;
    state_init(&leader);
    state_init(&follower);
    follow(&follower, slice_of(data, size));
    struct cursor c = cursor_over(slice_of(data, size));
    struct blob *image = image_of(&leader);
    for (int count = 0; count < MAX_TRANSACTIONS && cursor_left(&c); count++) {
        if (!txn_apply(&leader.tables, cursor_shortstr(&c))) {
            require_image(&leader, image);
            continue;
        }
        blob_unref(image);
        image = image_of(&leader);
        bool valid = follow(&follower, blob_slice(image));
        ASSERT(valid);
        require_image(&follower, image);
    }
    blob_unref(image);
    state_deinit(&leader);
    state_deinit(&follower);
    return 0;
}
