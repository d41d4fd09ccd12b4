/* What peers say to each other. Numbers are little-endian, and hashes are XXH3.
 *
 * A request is a header and its ranges. The reply has, for each range in turn, a struct peer_answer
 * and, if it is given, the bytes. No path is ever sent, so only an indexed object can be asked for.
 *
 * A request for parts of the index is alike, with a struct peer_part and a struct peer_part_answer.
 */
#pragma once

#include <assert.h>

#include "backend/reader.h"
#include "base/clock.h"
#include "cache/format.h"

#define PEER_MAGIC "BFP1"

enum {
    PEER_MOST_RANGES = 1024,
    PEER_MOST_PARTS = 256,
    PEER_MOST_BYTES = 8 << 20,
    PEER_LONGEST_WAIT_MS = 10 * 1000,
    /* A peer whose own source takes longer is passed over. A round is half of its timeout. */
    PEER_MOST_ROUNDS = 10,
};

struct peer_header {
    char magic[4];
    uint32_t wait_ms; /* the longest that the sender would like to wait for the peer's source */
};

/* It lies inside one block. */
struct peer_range {
    struct wide_hash name; /* see peer_name */
    uint64_t stamp; /* that the source gives for the object; 0 if it is held to a fingerprint */
    uint64_t offset;
    uint32_t size;
    uint32_t object; /* its number in the sender's index, which is often the peer's too */
};

enum peer_status {
    PEER_GIVEN,
    PEER_PENDING, /* it is on its way from the source */
    PEER_REFUSED,
};

struct peer_answer {
    uint32_t status;
    uint32_t reserved;
    uint64_t check; /* see peer_check */
};

/* Its owner is placed by the low half of its name. */
struct peer_part {
    struct wide_hash name;
    uint64_t position; /* in the sender's root, which is often the peer's too */
};

/* The part follows as it was published. Its name is its check. */
struct peer_part_answer {
    uint32_t status;
    uint32_t size;
};

static_assert(sizeof(struct peer_header) == 8 && sizeof(struct peer_range) == 40 &&
                  sizeof(struct peer_answer) == 16 && sizeof(struct peer_part) == 24 &&
                  sizeof(struct peer_part_answer) == 8,
              "wire layout");

static inline int64_t peer_deadline_ms(struct peer_header header)
{
    return clock_us() / 1000 + MIN(header.wait_ms, (uint32_t)PEER_LONGEST_WAIT_MS);
}

/* Neither has the endpoint in it, since machines may reach one store in different ways. */
static inline uint64_t peer_path_hash(const struct object *object)
{
    const char *root = object->source->root;
    uint64_t hash = hash_chain(source_query_identity(object->source), root, strlen(root));
    return hash_chain(hash, object->path, strlen(object->path));
}

static inline struct wide_hash peer_name(const struct object *object)
{
    const uint64_t facts[] = {peer_path_hash(object), object->size, object->stamp,
                              object->fingerprint};
    return hash_wide(facts, sizeof(facts));
}

/* What decides which peer owns the block at `offset`. */
static inline uint64_t peer_placement(const struct object *object, uint64_t offset)
{
    uint64_t block = offset / CACHE_BLOCK;
    return hash_chain(peer_path_hash(object), &block, sizeof(block));
}

static inline uint64_t peer_check(const struct peer_range *range, const char *data)
{
    return hash_chain(hash_bytes(range, sizeof(*range)), data, range->size);
}
