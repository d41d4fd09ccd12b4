/* Hashes files in the order in which they are stored, so that each shard is read once. */
#pragma once

#include "dataset/dataset.h"

struct scrubber {
    const char *activity; /* for the progress line */
    /* Asked of each regular file, by node number. NULL takes them all. */
    bool (*wants)(void *context, uint32_t number);
    /* Where the checksums of the file's blocks go, or NULL. */
    uint64_t *(*blocks_of)(void *context, uint32_t number);
    /* When `result` is a failure, `error` has its cause. A failure that this returns ends the
     * scrub. */
    int (*visit)(void *context, uint32_t number, int result, uint64_t hash, struct error *error);
    void *context;
};

int scrub_files(struct dataset *dataset, const char *scratch_directory,
                const struct scrubber *scrubber, struct error *error);
