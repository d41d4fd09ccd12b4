/* A section is one or more archives that are folders, side by side in a version in format 2. Every
 * kind of part but the objects is cut at its ends, so a later version can take its parts as they
 * are, and neither fetch nor expand them. */
#pragma once

#include "index/parts.h"

static inline size_t root_section_count(const struct root *root)
{
    return root ? root->sections.size / sizeof(struct section) : 0;
}

static inline const struct section *root_section(const struct root *root, size_t position)
{
    return (const struct section *)root->sections.data + position;
}

enum part_kind section_run_kind(enum section_run run);

struct part_positions {
    size_t first;
    size_t end;
};

/* The parts that hold a run of the root's, which must not be of objects. */
struct part_positions section_parts(const struct root *root, const struct section *section,
                                    enum section_run run);

/* Loads all objects, and all that is in no section. The calls below need that. It fails with
 * -EBADMSG if a section does not fit the parts. */
int sections_load_outside(const struct index *index, struct error *error);

uint32_t section_archive_count(const struct index *index, const struct section *section);

void section_want(struct index_wants *wants, const struct section *section);

/* Fetches the parts of all sections, and keeps none. It fails as a load does. */
int sections_check(const struct index *index, struct error *error);

struct kept_section {
    const struct index *from;
    const struct section *section;
};

/* How a version is to be cut. A zeroed struct asks for no sections. */
struct section_plan {
    bool has_sections;
    uint32_t share_count; /* if the version is one of so many shares, or 0 */
    /* struct kept_section, in the order of the nodes. The builder was given their objects, and an
     * empty directory for each of their archives. */
    struct buffer kept;
    const struct index *damaged; /* the earlier version that made this one fail, if any */
};

static inline void section_plan_release(struct section_plan *plan)
{
    buffer_release(&plan->kept);
}
DEFINE_RELEASE(struct section_plan, section_plan_release)
