/* Every member's position, worked out from the index before any data is read. So threads can write
 * in any order, and a second run can tell what the first has finished. */
#pragma once

#include "base/tmp_array.h"
#include "format/tar_writer.h"
#include "index/removals.h"
#include "pack/pack.h"

#define SHARD_PREFIX "shard-"
#define SHARD_SUFFIX ".tar"

enum {
    /* A chunk is at most this large, unless it is one member. */
    LAYOUT_CHUNK_BYTES = 2 << 20
};

/* Consecutive members of one shard. */
struct chunk {
    uint64_t shard;
    uint64_t offset;
    uint64_t size;
    uint64_t first; /* in `members` */
    uint64_t count;
};

struct shard {
    uint64_t size;
    uint64_t chunk_count;
    uint64_t first_member; /* in `members` */
    mode_t mode;           /* before the umask */
};

struct layout {
    struct tmp_array members; /* node numbers, as uint32_t */
    struct buffer chunks;     /* struct chunk */
    struct buffer shards;     /* struct shard; at least one */
    int64_t latest_mtime;
    uint64_t first_number; /* in the name of the first shard */
};

/* Whether a pack can hold it. */
bool layout_takes(const struct index_node *node);

/* `layout` must be zeroed, and released even after a failure. `left_out` may be NULL. */
int layout_build(const struct index *index, const struct removals *left_out,
                 const struct pack_options *options, const char *scratch_directory,
                 struct layout *layout, struct error *error);
void layout_release(struct layout *layout);
DEFINE_RELEASE(struct layout, layout_release)

/* The node as a tar member. `name` is storage for it. */
struct tar_member layout_member(const struct index *index, uint32_t number, struct path *name);

static inline uint64_t layout_shard_count(const struct layout *layout)
{
    return layout->shards.size / sizeof(struct shard);
}

static inline const struct shard *layout_shard(const struct layout *layout, uint64_t shard)
{
    return (const struct shard *)layout->shards.data + shard;
}

/* Shards' numbers all have this many digits. */
int layout_digits(const struct layout *layout);

struct shard_name {
    char text[64];
};

struct shard_name shard_name(const struct layout *layout, uint64_t shard);

/* The number in a shard's name, or -1 for any other name. */
int64_t shard_number(struct slice name);
