/* The tiers, which all of a dataset's versions share. It costs nothing until it is used. */
#pragma once

#include "cache/disk.h"
#include "cache/fetch_mode.h"
#include "cluster/peers.h"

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

/* Until this is called there is no RAM tier. A negative size gives the default. */
void cache_set_ram_size(struct cache *cache, int64_t size);

/* For reads that checksums will be made of: nothing has checked what the disk tier holds, so it is
 * fetched again. Call it before any read. */
void cache_distrust_disk(struct cache *cache);

/* Call it before any read. */
void cache_set_peers(struct cache *cache, struct peers *peers);

/* Opens the disk tier now, and not at its first use, where a failure is only logged. */
int cache_open_disk(struct cache *cache, struct error *error);

/* NULL when there is none. */
struct disk *cache_disk(struct cache *cache);

struct policy *cache_policy(struct cache *cache);
