/* The root of a version in format 2: its totals, its parts, its large directories and its shards.
 */
#pragma once

#include "base/error.h"
#include "base/hash.h"
#include "index/columns.h"
#include "index/format.h"

struct part {
    uint64_t kind;
    struct wide_hash hash; /* of its columns, which are `size` bytes */
    uint64_t size;
    uint64_t amounts[AMOUNT_COUNT];
    /* Nodes and directory headers refer to `span` objects from `base` on, and objects lie in those
     * containers. Places count their nodes from `base`. */
    uint64_t base;
    uint64_t span;
    /* Of its first node, in the root's `keys`. */
    uint64_t key_offset;
    uint64_t key_size;

    /* The sums of the amounts before it. Each kind counts its own records. */
    uint64_t starts[AMOUNT_COUNT];
};

struct part_name {
    char text[33];
};

struct part_name part_name_of(struct wide_hash hash);

static inline uint32_t part_first(const struct part *part)
{
    return (uint32_t)part->starts[AMOUNT_RECORDS];
}

static inline uint32_t part_end(const struct part *part)
{
    return (uint32_t)(part->starts[AMOUNT_RECORDS] + part->amounts[AMOUNT_RECORDS]);
}

struct record_run {
    uint32_t first;
    uint32_t count;
};

static inline uint32_t record_run_end(struct record_run run)
{
    return run.first + run.count;
}

/* See sections.h, which also checks its runs. */
struct section {
    struct record_run runs[RUN_COUNT];
    /* What lies under its folders adds this much to the version's fields. */
    uint64_t id;
    uint64_t file_count;
    uint64_t file_bytes;
    uint64_t checksum_count;
};

/* A zeroed struct is an empty one. */
struct root {
    uint64_t fields[FIELD_COUNT];
    struct buffer parts;       /* struct part, by kind */
    struct buffer directories; /* struct index_node, by `inode`; their paths are in `keys` */
    struct buffer shards;      /* struct index_sample_shard */
    struct buffer sections;    /* struct section */
    struct buffer keys;        /* a key is a path, with a slash after a directory's */

    /* These are set by root_read. Paths are counted from the end of `keys`. */
    uint64_t digest;
    size_t kind_starts[PART_KIND_COUNT + 1]; /* positions in `parts` */
    uint64_t record_counts[PART_KIND_COUNT];
    uint64_t totals[AMOUNT_COUNT];
    struct slice *node_keys; /* of the parts of nodes, close together for searching */
};

void root_release(struct root *root);
DEFINE_RELEASE(struct root, root_release)

/* Adds the key of a node with this path and mode, and gives its offset. */
int root_add_key(struct root *root, struct slice path, uint16_t mode, uint64_t *offset);

/* Appends the root's columns. */
int root_encode(const struct root *root, struct buffer *columns);

/* Appends a version's file: those columns compressed, and a trailer. */
int root_pack(struct slice columns, struct buffer *file);

/* Fails with -EBADMSG when the file is damaged, and -ENOTSUP when it needs a newer batchfs. `path`
 * only names it in messages. Release the root even after a failure. */
int root_read(int fd, const char *path, struct root *root, struct error *error);

static inline size_t root_part_count(const struct root *root)
{
    return root->parts.size / sizeof(struct part);
}

static inline const struct part *root_part(const struct root *root, size_t position)
{
    return (const struct part *)root->parts.data + position;
}

static inline size_t root_directory_count(const struct root *root)
{
    return root->directories.size / sizeof(struct index_node);
}

static inline const struct index_node *root_directory(const struct root *root, size_t position)
{
    return (const struct index_node *)root->directories.data + position;
}

static inline struct slice root_path(const struct root *root, const struct index_node *directory)
{
    return (struct slice){buffer_slice(&root->keys).data + directory->path_offset,
                          directory->path_size};
}

/* The rest take a root that was read. */

/* The position of the part of that kind which has the `number`th of `amount`. There must be one. */
size_t root_part_at(const struct root *root, enum part_kind kind, enum part_amount amount,
                    uint64_t number);

/* The position of the part of nodes in which that key would be. */
size_t root_part_of_key(const struct root *root, struct slice key);

/* The same for several, with their cache misses overlapped. */
void root_parts_of_keys(const struct root *root, const struct slice *keys, size_t count,
                        size_t *positions);

/* The position of the first directory that is node `number` or a later one. */
size_t root_directory_from(const struct root *root, uint32_t number);

/* The number of the directory with that key, if the root has it, or INDEX_NONE. */
uint32_t root_find_directory(const struct root *root, struct slice key);
