/* Keeps ranges of objects in the tiers from now until it is released: in RAM as far as that has
 * room, and otherwise on the disk. What it held is then the first to make room for the next hold,
 * so the rest of each tier keeps its data. Any thread may call these. */
#pragma once

#include "cache/lookup.h"

/* Starts fetching what the tiers lack of `blocks`, which are in order in each object, and which it
 * overwrites. Fails with -ENOSPC when other holds fill the tiers. While the disk is behind it
 * waits, until `deadline_ms`, and then fails with -ETIMEDOUT. */
int cache_hold_start(struct lookup_ctx *ctx, struct block_read *blocks, size_t count,
                     int64_t deadline_ms, struct hold **hold);

/* The most that holds can have between them. */
uint64_t cache_hold_capacity(struct cache *cache);
