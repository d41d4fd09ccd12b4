/* The samples that epochs are drawn from, numbered in the order of their first files. A sample is
 * the files whose paths agree up to the first dot of the base name. It takes two bits for each node
 * in its directory and never changes, so any number of threads and epochs may share it. */
#pragma once

#include "batch/plan.h"

struct sample_set;

/* Takes the files under the node `directory` that are in `from`; or with no plan, those that
 * `cred` can find and read. */
int sample_set_create(struct dataset *dataset, uint32_t directory, const struct plan *from,
                      const struct cred *cred, struct sample_set **set);
struct sample_set *sample_set_ref(struct sample_set *set);
void sample_set_unref(struct sample_set *set);
DEFINE_CLEANUP(struct sample_set, sample_set_unref)

struct dataset *sample_set_dataset(const struct sample_set *set);
uint32_t sample_set_sample_count(const struct sample_set *set);

/* These give a sample's files in byte order, as node numbers, and then INDEX_NONE. */
uint32_t sample_set_first_file(const struct sample_set *set, uint32_t sample);
uint32_t sample_set_next_file(const struct sample_set *set, uint32_t file);
