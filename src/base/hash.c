#include "base/hash.h"

#include <xxhash.h>

uint64_t hash_bytes(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

uint64_t hash_chain(uint64_t previous, const void *data, size_t size)
{
    return XXH3_64bits_withSeed(data, size, previous);
}
