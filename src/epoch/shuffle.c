/* A Feistel network permutes the numbers below a power of four. Applying it until the result is
 * below the count permutes just those. */
#include "epoch/shuffle.h"

#define GOLDEN_GAMMA 0x9e3779b97f4a7c15

enum {
    ROUNDS = 8,
    /* A narrower network favours some orders. */
    FAIR_HALF_BITS = 4,
};

/* SplitMix64's. */
static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

static uint64_t permute(uint64_t seed, uint64_t count, uint64_t position, unsigned half_bits)
{
    if (count == 1)
        return 0;
    while ((uint64_t)1 << 2 * half_bits < count)
        half_bits++;
    uint64_t keys[ROUNDS];
    for (uint64_t round = 0; round < ROUNDS; round++)
        keys[round] = mix(seed + (round + 1) * GOLDEN_GAMMA);

    uint64_t mask = ((uint64_t)1 << half_bits) - 1;
    uint64_t value = position;
    do {
        for (unsigned round = 0; round < ROUNDS; round++) {
            uint64_t low = value & mask;
            uint64_t high = value >> half_bits;
            value = low << half_bits | (high ^ (mix(keys[round] ^ low) & mask));
        }
    } while (value >= count);
    return value;
}

uint64_t shuffled(uint64_t seed, uint64_t count, uint64_t position)
{
    return permute(seed, count, position, FAIR_HALF_BITS);
}

uint64_t shuffled_narrowly(uint64_t seed, uint64_t count, uint64_t position)
{
    return permute(seed, count, position, 1);
}

uint64_t shuffle_draw(uint64_t key, uint64_t number)
{
    return mix(mix(key + GOLDEN_GAMMA) ^ number);
}
