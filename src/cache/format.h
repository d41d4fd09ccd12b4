/* The disk tier's file, whole. Numbers are little-endian, and hashes are XXH3.
 *
 * A header takes the first page, and segments follow. A segment starts with its own header. Its
 * records follow that back to back, each as chunk_checksum.h lays it out, and their entries go down
 * from its end in the same order. The first entry that fails its check ends the directory.
 *
 * A record holds bytes of an object, or is one of two kinds whose keys are made with a size of 0:
 * - a pin (object_version.c) is the struct validator of a copy that has passed for an indexed
 * object. One whose stamp is 0 withdraws an earlier one;
 * - a commit record (decompressed_cache.c) is empty, and says that the blocks of a decompressed
 * object passed its checks. Its key's offset is that object's size plus 1. One at the size itself
 * proves nothing, and is ignored.
 *
 * CACHE_BLOCK is part of the peers' format too, and direct clients read chunks. */
#pragma once

#include <assert.h>
#include <stdint.h>

#include "base/hash.h"
#include "base/number.h"
#include "cache/chunk_checksum.h"
#include "httpc/request.h"

#define CACHE_FILE_NAME "batchfs.blocks"
#define CACHE_MAGIC "bfscache"

enum {
    CACHE_FORMAT_VERSION = 1,
    CACHE_PAGE = 4096,
    CACHE_LOCK_OWNER_OFFSET = 512,
    /* No record crosses a multiple of this in its object. */
    CACHE_BLOCK = 256 * 1024,
};

/* These 24 bytes are the same in every format. Each `check` is the hash of what comes before it. */
struct cache_header {
    char magic[8];
    uint32_t format_version;
    uint32_t segment_size;
    uint64_t check;
};

/* Who has, or last had, the file. It only guides other processes. */
struct cache_lock_owner {
    uint64_t owner;
    uint32_t pid;
    uint32_t is_closing;
};

struct cache_segment_header {
    uint64_t owner;  /* a hash of the dataset's sources */
    uint64_t serial; /* a later one is larger */
    uint64_t size;   /* less than the usual for the last in the file */
    uint64_t check;
};

struct dir_entry {
    uint64_t slot;
    uint32_t size;  /* of the content */
    uint32_t check; /* seeded with the segment's serial */
};

static_assert(sizeof(struct cache_header) == 24 && sizeof(struct dir_entry) == 16, "stored layout");
static_assert(sizeof(struct cache_segment_header) == 32, "stored layout");
static_assert(sizeof(struct validator) == 144 && offsetof(struct validator, stamp) == 8 &&
                  offsetof(struct validator, tag) == 16,
              "a pin's stored layout");
static_assert(CACHE_BLOCK == 262144 && CHUNK_STORED_SIZE == 2048, "other sizes are another format");

static inline uint64_t segment_check(const struct cache_segment_header *header)
{
    return hash_bytes(header, offsetof(struct cache_segment_header, check));
}

static inline uint32_t dir_entry_check(const struct cache_segment_header *header,
                                       const struct dir_entry *entry)
{
    return (uint32_t)hash_chain(header->serial, entry, offsetof(struct dir_entry, check));
}

/* What a record with this much content takes of its segment. */
static inline uint64_t record_footprint(uint32_t size)
{
    return chunks_stored_size(size) + sizeof(struct dir_entry);
}

/* A record is found by one half of its key, and the checksums of its chunks are bound to the other.
 */
struct cache_key {
    uint64_t slot; /* never 0 */
    uint64_t tag;
};

/* The key of `size` bytes from `offset` of an object. */
static inline struct cache_key cache_key(struct wide_hash object, uint64_t offset, uint32_t size)
{
    const uint64_t facts[] = {object.low, object.high, offset, size};
    struct wide_hash hash = hash_wide(facts, sizeof(facts));
    return (struct cache_key){hash.low + (hash.low == 0), hash.high};
}

/* The bytes of an object that one record holds. */
struct extent {
    uint64_t start;
    uint64_t end;
};

static inline struct extent block_at(uint64_t offset, uint64_t object_size)
{
    uint64_t start = offset / CACHE_BLOCK * CACHE_BLOCK;
    return (struct extent){start, MIN(start + CACHE_BLOCK, object_size)};
}

static inline uint32_t extent_size(struct extent extent)
{
    return (uint32_t)(extent.end - extent.start);
}

static inline struct cache_key extent_key(struct wide_hash object, struct extent extent)
{
    return cache_key(object, extent.start, extent_size(extent));
}
