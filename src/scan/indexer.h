/* Finds a source's index, or makes it. */
#pragma once

#include "index/index.h"
#include "scan/scan.h"

struct indexer_options {
    const char *directory; /* NULL: the user's cache directory */
    enum archive_mode archives;
};

/* Opens the newest version, scanning the source only if there is none. */
int indexer_open(const struct source *source, const struct indexer_options *options,
                 struct index **index, struct error *error);

/* Scans the source, and opens the new version. */
int indexer_update(const struct source *source, const struct indexer_options *options,
                   struct index **index, struct error *error);
