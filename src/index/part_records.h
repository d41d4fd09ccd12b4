/* The records of each kind of part: from a whole index into columns, and from columns back into the
 * flat arrays that index.h reads. */
#pragma once

#include "base/number.h"
#include "index/index.h"
#include "index/root.h"

/* A node's mode, owner, time and size. */
void attributes_put(struct column_writer *writer, const struct index_node *node);
void attributes_get(struct column_reader *reader, struct index_node *node);

/* The nodes from `first` on have that many more before them in the version. */
struct node_shift {
    uint64_t first;
    uint64_t amount;
};

/* Objects are numbered anew, by their containers' paths, so that the order in which a source was
 * listed does not change the parts. */
struct renumbered_index {
    const struct index *whole;   /* in format 1, with its tables of samples */
    const uint32_t *old_objects; /* by new number */
    const uint32_t *new_objects;
    /* These are for a version with sections: see splice.h. */
    const uint32_t *old_dir_headers; /* NULL: they keep their order */
    const struct node_shift *shifts;
    size_t shift_count;
};

static inline uint32_t renumbered_node(const struct renumbered_index *from, uint32_t number)
{
    if (from->shift_count == 0 || number < from->shifts->first)
        return number;
    size_t last =
        last_at_most(&from->shifts->first, sizeof(*from->shifts), from->shift_count, number);
    return number + (uint32_t)from->shifts[last].amount;
}

static inline const struct index_node *renumbered_dir_header(const struct renumbered_index *from,
                                                             uint32_t number)
{
    return index_dir_header(from->whole,
                            from->old_dir_headers ? from->old_dir_headers[number] : number);
}

/* `part` comes with its kind and the start and amount of its records, and gets the other amounts,
 * its base and its span. The root must have the directories among those records. */
void part_encode(const struct renumbered_index *from, const struct root *root, struct part *part,
                 struct column_writer *writer);

/* The arrays of an expanded index: those of format 1, and then these. */
enum {
    EXPANDED_FIRST_FILES = INDEX_ARRAY_COUNT, /* a uint32_t for each sample */
    EXPANDED_BLOCK_STARTS,                    /* as enum index_block_table */
    EXPANDED_BLOCK_CHECKSUMS,
    EXPANDED_SHARDS, /* the three pieces of a layout, in a row */
    EXPANDED_PLACE_BYTES,
    EXPANDED_PLACE_FILES,
    EXPANDED_ARRAY_COUNT,
};

/* One part's pieces of the arrays. A zeroed struct is an empty one. */
struct expansion {
    struct buffer arrays[EXPANDED_ARRAY_COUNT];
    uint64_t offsets[EXPANDED_ARRAY_COUNT]; /* in bytes */
    bool has_hard_links;
};

void expansion_release(struct expansion *expansion);
DEFINE_RELEASE(struct expansion, expansion_release)

/* Fails with -EBADMSG unless the columns fill exactly the room that the root gives the part, and
 * refer only to its own objects. Whether records fit those objects is for validate.h to say. */
int part_expand(const struct root *root, const struct part *part, struct slice columns,
                struct expansion *expansion);

/* Each part of nodes has a hash table of its own. Given the count of the parts and of their nodes,
 * this gives the slots of them all. */
static inline uint64_t part_slots(uint64_t parts, uint64_t nodes)
{
    return nodes + nodes / 2 + 2 * parts;
}

static inline struct index_table part_table(const struct root *root, const struct part *part)
{
    uint64_t before = (uint64_t)(part - root_part(root, root->kind_starts[PART_NODES]));
    uint64_t first = part_slots(before, part_first(part));
    return (struct index_table){first, part_slots(before + 1, part_end(part)) - first};
}
