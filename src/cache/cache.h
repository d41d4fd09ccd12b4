/* The tiers, which all versions of a dataset share. They cost nothing until they are used.
 *
 * caching_reader.c reads through them. It has lookup.c find each block or make an entry for it,
 * fetch.c fills such entries from a peer or the source, and writeback.c takes them to the disk. */
#pragma once

#include "cache/disk.h"
#include "cache/peer_tier.h"

struct cache;

struct cache_options {
    struct disk_options disk; /* with no directory, or a capacity of 0, there is no disk tier */
    enum io_engine engine;
    enum fetch_mode fetch;
};

/* It copies the directory's name. */
int cache_create(const struct cache_options *options, struct cache **cache);

/* No request of its own may be left. What waits for the disk is written first. */
void cache_free(struct cache *cache);

/* Until this is called the RAM tier keeps nothing. A negative size gives the default. */
void cache_set_ram_size(struct cache *cache, int64_t size);

/* For reads that checksums will be made of: nothing has checked what the disk tier holds, so it is
 * fetched again. Call it before any read. */
void cache_distrust_disk(struct cache *cache);

/* Call it before any read. */
void cache_set_peers(struct cache *cache, struct peer_tier peers);

/* Opens the disk tier now, and not at its first use, where a failure is only logged. */
int cache_open_disk(struct cache *cache, struct error *error);

struct policy *cache_policy(struct cache *cache);
struct ram_tier *cache_ram(struct cache *cache);

/* These give NULL when there is no such tier. The writeback exists once the disk tier is open. */
struct disk *cache_disk(struct cache *cache);
struct writeback *cache_writeback(struct cache *cache);
const struct peer_tier *cache_peers(const struct cache *cache);
