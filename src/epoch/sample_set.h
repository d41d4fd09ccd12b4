/* The samples that epochs are drawn from, numbered in the order of their first files. A sample is
 * the files whose paths agree up to the first dot of the base name. It takes two bits for each node
 * in its directory and never changes, so any number of threads and epochs may share it. */
#pragma once

#include "batch/plan.h"

struct split;

/* Takes the files under the node `directory` that are in `from`; or with no plan, those that
 * `rights` can find and read. */
int split_create(struct dataset *dataset, uint32_t directory, const struct plan *from,
                 const struct rights *rights, struct split **split);
struct split *split_ref(struct split *split);
void split_unref(struct split *split);
DEFINE_CLEANUP(struct split, split_unref)

struct dataset *split_dataset(const struct split *split);
uint32_t split_sample_count(const struct split *split);

/* These give a sample's files in byte order, as node numbers, and then INDEX_NONE. */
uint32_t split_first_file(const struct split *split, uint32_t sample);
uint32_t split_next_file(const struct split *split, uint32_t file);
