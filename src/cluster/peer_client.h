/* Asks peers for what the cache misses. */
#pragma once

#include "cache/peer_tier.h"

/* The cache's peer tier. `peers` must outlive the cache, and be stopped before it is freed. */
struct peer_tier peer_client_tier(struct peers *peers);
