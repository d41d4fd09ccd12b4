/* A Feistel network permutes the numbers below a power of four. Applying it until the result is
 * below the count permutes just those. */
#include "epoch/shuffle.h"

enum {
    /* A narrower network would favour some orders. */
    FEWEST_HALF_BITS = 4
};

/* SplitMix64's. */
static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

struct shuffle shuffle_of(uint64_t seed, uint32_t count)
{
    struct shuffle shuffle = {.count = count, .half_bits = FEWEST_HALF_BITS};
    while ((uint64_t)1 << 2 * shuffle.half_bits < count)
        shuffle.half_bits++;
    for (uint64_t round = 0; round < SHUFFLE_ROUNDS; round++)
        shuffle.keys[round] = mix(seed + (round + 1) * 0x9e3779b97f4a7c15);
    return shuffle;
}

uint32_t shuffle_at(const struct shuffle *shuffle, uint32_t position)
{
    uint64_t mask = ((uint64_t)1 << shuffle->half_bits) - 1;
    uint64_t value = position;
    do {
        for (unsigned round = 0; round < SHUFFLE_ROUNDS; round++) {
            uint64_t low = value & mask;
            uint64_t high = value >> shuffle->half_bits;
            value = low << shuffle->half_bits | (high ^ (mix(shuffle->keys[round] ^ low) & mask));
        }
    } while (value >= shuffle->count);
    return (uint32_t)value;
}
