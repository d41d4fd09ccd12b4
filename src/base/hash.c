#include "base/hash.h"

#include <xxhash.h>
#ifdef HAVE_XXH_DISPATCH
/* The same functions, with the widest vectors that the processor has. */
#include <xxh_x86dispatch.h>
#endif

uint64_t hash_bytes(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

uint64_t hash_chain(uint64_t previous, const void *data, size_t size)
{
    return XXH3_64bits_withSeed(data, size, previous);
}

struct wide_hash hash_wide(const void *data, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(data, size);
    return (struct wide_hash){hash.low64, hash.high64};
}

struct hash_stream *hash_stream_create(void)
{
    XXH3_state_t *state = XXH3_createState();
    if (state)
        XXH3_64bits_reset(state);
    return (struct hash_stream *)state;
}

void hash_stream_free(struct hash_stream *stream)
{
    XXH3_freeState((XXH3_state_t *)stream);
}

void hash_stream_add(struct hash_stream *stream, const void *data, size_t size)
{
    XXH3_64bits_update((XXH3_state_t *)stream, data, size);
}

uint64_t hash_stream_value(const struct hash_stream *stream)
{
    return XXH3_64bits_digest((const XXH3_state_t *)stream);
}
