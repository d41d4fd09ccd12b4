#include "base/counters.h"

#include <stdatomic.h>

static _Atomic uint64_t counters[COUNTER_COUNT];
static _Atomic uint64_t tier_hits[TIER_COUNT];
static _Atomic uint64_t tier_bytes[TIER_COUNT];

void counters_add(enum counter counter, uint64_t amount)
{
    counters[counter] += amount;
}

void counters_subtract(enum counter counter, uint64_t amount)
{
    counters[counter] -= amount;
}

uint64_t counters_get(enum counter counter)
{
    return counters[counter];
}

void counters_add_served(enum tier tier, uint64_t hits, uint64_t bytes)
{
    if (bytes == 0)
        return;
    tier_hits[tier] += hits;
    tier_bytes[tier] += bytes;
}

struct served counters_served(enum tier tier)
{
    return (struct served){tier_hits[tier], tier_bytes[tier]};
}

const char *tier_name(enum tier tier)
{
    static const char *const names[TIER_COUNT] = {
        [TIER_RAM] = "ram", [TIER_DISK] = "disk", [TIER_PEER] = "peer", [TIER_SOURCE] = "source"};
    return names[tier];
}
