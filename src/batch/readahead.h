/* Reads of single files, for loaders that know nothing of batches. It guesses from a few small
 * tables what is read next, so an open file costs nothing. Any thread may call these. */
#pragma once

#include "dataset/dataset.h"

struct readahead;

/* `dataset` must outlive it. */
int readahead_create(struct dataset *dataset, struct readahead **readahead);
void readahead_free(struct readahead *readahead);

struct tree_read {
    uint32_t node;
    pid_t thread; /* who reads */
    char *data;
    size_t size;
    uint64_t offset;
};

/* As readv_file. */
ssize_t readahead_read(struct readahead *readahead, const struct tree_read *read,
                       struct error *error);
