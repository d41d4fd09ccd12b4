/* An index while it is built: private to builder.c and its stages, which run in this order.
 *
 *   build_tree.c   sorted entries -> nodes and paths, with implied directories
 *   build_table.c  nodes -> hash table; settles a file against a directory of the same name
 *   build_links.c  gives each hard link what its target was when the link was made
 *   build_summary.c  counts the files and derives the id
 *
 * Every array is a spill, so memory does not grow with the dataset. The stages return plain errno
 * values for scratch files, and -EEXIST, with the cause in `error`, for a clash of names. */
#pragma once

#include "base/extsort.h"
#include "base/tmp_array.h"
#include "index/builder.h"

struct origin {
    uint64_t order; /* how many entries were added before this one */
    uint32_t object;
    uint32_t node; /* the node that has this entry's path */
};

/* What the sorter holds for an entry. */
struct draft_entry {
    struct index_node node;
    struct origin origin;
};

/* Its path and then its target's follow it. */
struct draft_link {
    uint64_t order;
    uint32_t path_size;
    uint32_t target_size;
};

struct index_build {
    struct tmp_array arrays[INDEX_ARRAY_COUNT];
    struct tmp_array origins;  /* a struct origin for each node */
    struct tmp_array replaced; /* a struct draft_entry for each loser, by node and then by order */
    struct tmp_array links;    /* struct draft_link, by order */
};

int draft_write_tree(struct index_build *draft, struct extsort *entries, struct error *error);
int draft_write_table(struct index_build *draft, struct error *error);
void draft_resolve_links(struct index_build *draft);
void draft_summarise(const struct index_build *draft, struct index_header *header);

/* Works once the table is written. Unlike index_find, it finds unresolved links too. */
uint32_t draft_find(const struct index_build *draft, struct slice path);

const char *draft_object_path(const struct index_build *draft, uint32_t object);
int draft_refuse_clash(const struct index_build *draft, struct slice path, uint32_t first_object,
                       uint32_t second_object, struct error *error);

static inline uint32_t draft_node_count(const struct index_build *draft)
{
    return (uint32_t)(draft->arrays[INDEX_NODES].size / sizeof(struct index_node));
}

static inline struct index_node *draft_node(const struct index_build *draft, uint32_t number)
{
    return (struct index_node *)draft->arrays[INDEX_NODES].data + number;
}

static inline const struct origin *draft_origin(const struct index_build *draft, uint32_t number)
{
    return (const struct origin *)draft->origins.data + number;
}

static inline struct slice draft_path(const struct index_build *draft,
                                      const struct index_node *node)
{
    if (node->path_size == 0)
        return slice_of("");
    return (struct slice){draft->arrays[INDEX_PATHS].data + node->path_offset, node->path_size};
}

static inline const struct index_object *draft_object(const struct index_build *draft,
                                                      uint32_t number)
{
    return (const struct index_object *)draft->arrays[INDEX_OBJECTS].data + number;
}
