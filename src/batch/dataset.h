/* One index version with the means to read its files. Any number of threads may use it. */
#pragma once

#include <stdatomic.h>

#include "index/index.h"

/* The names by which manifests may refer to the dataset. They must outlive it. */
struct dataset_names {
    const char *bucket;
    const char *mountpoints[2]; /* resolved, and as the user spelt it; either may be NULL */
};

struct dataset {
    const struct source *source;
    struct dataset_names names;
    struct index *index;
    struct reader *reader;
    atomic_uint references;
};

/* Takes `index`, even when it fails. `source` must outlive the dataset. */
int dataset_create(const struct source *source, struct index *index, struct dataset_names names,
                   enum io_engine engine, struct dataset **dataset);
struct dataset *dataset_ref(struct dataset *dataset);
void dataset_unref(struct dataset *dataset);
DEFINE_CLEANUP(struct dataset, dataset_unref)

/* Fails with -ESTALE when the object changed, or went, since it was indexed. */
int dataset_check(struct dataset *dataset, uint32_t object, struct error *error);

/* Returns the count read, which is less than `size` only at the end of the file. */
ssize_t dataset_read_file(struct dataset *dataset, const struct index_node *file, char *data,
                          size_t size, uint64_t offset, struct error *error);
