/* The permutation and the random numbers behind epochs, which take no memory.
 * docs/reference/epochs.md defines them, and they must never change. */
#pragma once

#include <stdint.h>

/* Which item comes at `position`. Both are below `count`. */
uint64_t shuffled(uint64_t seed, uint64_t count, uint64_t position);

/* The same for more than 64 items. For fewer it is much quicker, and not all orders are as likely.
 */
uint64_t shuffled_narrowly(uint64_t seed, uint64_t count, uint64_t position);

/* A random number that follows from the two. It can be the key of a further draw. */
uint64_t shuffle_draw(uint64_t key, uint64_t number);

/* How many of `count` things go to `taker`, when `takers` take one each in turn. */
static inline uint64_t shuffle_share(uint64_t count, uint64_t takers, uint64_t taker)
{
    return count / takers + (taker < count % takers);
}
