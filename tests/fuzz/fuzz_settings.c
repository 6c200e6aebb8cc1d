/* A settings file: whatever is accepted must be readable, and whatever is refused must say where. */
#include "broker/node/keys.h"
#include "broker/node/settings_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct settings *settings = settings_new();
    struct error error;
    if (!settings_parse(settings, "fuzz", slice_of(data, size), &error))
        ASSERT(slice_starts_with(slice_from(error.text), SLICE("fuzz")));
    struct setting setting;
    for (size_t at = 0; settings_next(settings, "", &at, &setting);) {
        const struct key *key = key_find(setting.key);
        ASSERT(settings_is(settings, setting.key, setting.value));
        if (key->type == KEY_NUMBER || key->type == KEY_BYTES) {
            uint64_t number = settings_number(settings, setting.key);
            ASSERT(number >= key->min && number <= key->max);
        }
    }
    settings_free(settings);
    return 0;
}
