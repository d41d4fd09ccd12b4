/* xxHash is compiled in. A process that loads libbatchfs may already hold another libxxhash, with
 * other symbols. */
#include "base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/hash_kernel.h"

static const struct hash_kernel *widest_kernel(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return &hash_kernel_avx512f;
    if (__builtin_cpu_supports("avx2"))
        return &hash_kernel_avx2;
#endif
    return &hash_kernel_baseline;
}

uint64_t hash_bytes(const void *data, size_t size)
{
    return widest_kernel()->seeded(0, data, size);
}

uint64_t hash_chain(uint64_t previous, const void *data, size_t size)
{
    return widest_kernel()->seeded(previous, data, size);
}

struct wide_hash hash_wide(const void *data, size_t size)
{
    return widest_kernel()->wide(data, size);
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
    widest_kernel()->add(stream, data, size);
}

uint64_t hash_stream_value(const struct hash_stream *stream)
{
    return XXH3_64bits_digest((const XXH3_state_t *)stream);
}
