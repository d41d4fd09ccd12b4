/* The sections of a version that is being cut: new ones, and those that it keeps from earlier
 * versions. The builder's index has only empty directories for the latter, so its records have
 * other numbers than the version's. */
#pragma once

#include "base/tmp_array.h"
#include "index/part_records.h"
#include "index/sections.h"

struct spliced_section {
    struct record_run built[RUN_COUNT]; /* where it lies in the builder's index */
    struct section final;
    struct kept_section kept; /* zeroes for a new one */
};

/* A zeroed struct has no sections. */
struct splice {
    struct buffer sections; /* struct spliced_section, in order */
    struct buffer shifts;   /* struct node_shift */
    struct tmp_array dir_headers;
};

void splice_release(struct splice *splice);

static inline size_t splice_count(const struct splice *splice)
{
    return splice->sections.size / sizeof(struct spliced_section);
}

static inline struct spliced_section *splice_at(const struct splice *splice, size_t position)
{
    return (struct spliced_section *)splice->sections.data + position;
}

/* How many nodes the version has. */
uint64_t splice_node_count(const struct index *whole, const struct section_plan *plan);

/* Finds the sections, each of at least `least_nodes`, and completes `from`, which has its objects.
 * Fails with -EBADMSG, and marks the plan, if one that is kept does not fit; and with -E2BIG if the
 * version has too many records. */
int splice_start(struct splice *splice, struct renumbered_index *from, struct section_plan *plan,
                 uint64_t least_nodes, const char *scratch_directory);

/* Appends one of a kept section's parts to the root. */
int splice_add_part(const struct spliced_section *section, const struct part *part,
                    struct root *root);

/* Takes a root that has all its parts, and the totals, directories and shards of the builder's
 * index. Makes those the version's, and adds the sections. */
int splice_finish(const struct splice *splice, const struct renumbered_index *from,
                  struct root *root);
