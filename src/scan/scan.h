/* Turns a source into index entries. */
#pragma once

#include "index/builder.h"
#include "source/source.h"

enum archive_mode {
    ARCHIVES_DIRS,  /* an archive is a directory of its own name */
    ARCHIVES_MERGE, /* its members join the directory that holds it */
    ARCHIVES_FILES, /* it stays a file */
};

struct scan_options {
    enum archive_mode archives;
    const char *scratch_directory; /* left out of the scan, should it lie inside the source */
};

/* Damaged archives are all logged before the scan fails, so one run names every one of them. */
int scan_source(const struct source *source, const struct scan_options *options,
                struct builder *builder, struct error *error);
