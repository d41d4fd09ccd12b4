#include "base/hash_kernel.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t seeded(uint64_t seed, const void *data, size_t size)
{
    return seed == 0 ? XXH3_64bits(data, size) : XXH3_64bits_withSeed(data, size, seed);
}

static struct wide_hash wide(const void *data, size_t size)
{
    XXH128_hash_t hash = XXH3_128bits(data, size);
    return (struct wide_hash){hash.low64, hash.high64};
}

static void add(struct hash_stream *stream, const void *data, size_t size)
{
    XXH3_64bits_update((XXH3_state_t *)stream, data, size);
}

const struct hash_kernel HASH_KERNEL = {seeded, wide, add};
