/* Cuts a whole index into parts. Where it cuts depends on the paths there and not on their numbers,
 * so a change to a dataset changes only the parts around it. */
#pragma once

#include "index/sections.h"

struct part_sink {
    /* `columns` is not yet compressed, and lasts for the call. */
    int (*put)(void *context, struct wide_hash hash, struct slice columns, struct error *error);
    /* A part of a section that is kept. Its columns are to be had from that earlier version. */
    int (*keep)(void *context, const struct index *from, const struct part *part,
                struct error *error);
    void *context;
};

struct parts_options {
    const char *scratch_directory;
    uint64_t usual_nodes; /* in a part; at least 2 */
    struct part_sink sink;
    struct section_plan *plan; /* NULL: no sections */
};

/* How many nodes a part should have. `earlier` is the choice for the version before, or 0. */
uint64_t parts_usual_nodes(uint64_t node_count, uint64_t earlier);

/* `whole` is what a builder wrote. `root` must be empty, and be released even after a failure. */
int parts_write(const struct index *whole, const struct parts_options *options, struct root *root,
                struct error *error);
