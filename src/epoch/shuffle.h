/* The permutation behind epochs, which takes no memory. docs/reference/epochs.md defines it, and it
 * must never change. */
#pragma once

#include <stdint.h>

enum {
    SHUFFLE_ROUNDS = 8
};

struct shuffle {
    uint64_t count;
    unsigned half_bits;
    uint64_t keys[SHUFFLE_ROUNDS];
};

struct shuffle shuffle_of(uint64_t seed, uint32_t count);

/* Which item comes at `position`. Both are below the count. */
uint32_t shuffle_at(const struct shuffle *shuffle, uint32_t position);
