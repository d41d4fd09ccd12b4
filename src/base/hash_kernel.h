/* The parts of XXH3 that gain from wide vectors. hash_kernel.c is compiled once for each
 * instruction set, and all of them give the same values. */
#pragma once

#include "base/hash.h"

struct hash_kernel {
    uint64_t (*seeded)(uint64_t seed, const void *data, size_t size);
    struct wide_hash (*wide)(const void *data, size_t size);
    void (*add)(struct hash_stream *stream, const void *data, size_t size);
};

extern const struct hash_kernel hash_kernel_baseline;
extern const struct hash_kernel hash_kernel_avx2;
extern const struct hash_kernel hash_kernel_avx512f;
