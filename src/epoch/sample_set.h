/* The samples that epochs are drawn from, numbered in the order of their first files. A whole
 * directory's are found in the index's own tables. A filter, or an index without them, takes a pass
 * over the directory. Any number of threads and epochs may share a set. */
#pragma once

#include "batch/plan.h"
#include "epoch/epoch_spec.h"
#include "index/parts.h"

struct sample_set;

/* The files under the node `directory` that are in `from`; or with no plan, those that `cred` can
 * find and read. */
struct sample_filter {
    struct dataset *dataset;
    uint32_t directory;
    const struct plan *from;
    uint64_t from_number; /* stands for the plan, which a set does not keep */
    struct cred *cred;
    struct sample_rules rules;
};

int sample_set_create(const struct sample_filter *filter, struct sample_set **set,
                      struct error *error);
struct sample_set *sample_set_ref(struct sample_set *set);
void sample_set_unref(struct sample_set *set);
DEFINE_CLEANUP(struct sample_set, sample_set_unref)

bool sample_set_is_of(const struct sample_set *set, const struct sample_filter *filter);
uint32_t sample_set_sample_count(const struct sample_set *set);

/* Why a set has no samples, as words that follow its directory's name. */
const char *sample_set_why_empty(const struct sample_set *set);

/* These give a sample's files in byte order, as node numbers, and then INDEX_NONE. */
uint32_t sample_set_first_file(const struct sample_set *set, uint32_t sample);
uint32_t sample_set_next_file(const struct sample_set *set, uint32_t file);

uint32_t sample_set_sample_of(const struct sample_set *set, uint32_t first_file);

/* Where its files lie, which takes a pass over them the first time. NULL stands for most of the
 * dataset. One thread may call it at a time. */
struct working_set *sample_set_working_set(struct sample_set *set);

/* Gives each sample a place, for the functions below: first those in shards, as they are stored,
 * and then the loose ones. One thread may call it at a time. */
int sample_set_lay_out(struct sample_set *set, struct error *error);

uint32_t sample_set_packed_count(const struct sample_set *set);
uint32_t sample_set_file_at(const struct sample_set *set, uint32_t place);

/* Of the packed samples from place `first` on. */
uint64_t sample_set_bytes(const struct sample_set *set, uint32_t first, uint32_t count);

/* In an index in parts, the functions above need what these want. Each returns whether that is
 * loaded already. */

/* The index, unless all that the set needs of it is loaded from the start; and then NULL. */
const struct index *sample_set_lazy_index(const struct sample_set *set);

bool sample_set_want_first_file(const struct sample_set *set, uint32_t sample,
                                struct index_wants *wants);
bool sample_set_want_place(const struct sample_set *set, uint32_t place, struct index_wants *wants);
/* Of those of the places that are packed. */
bool sample_set_want_bytes(const struct sample_set *set, uint64_t first, uint64_t end,
                           struct index_wants *wants);

/* It may want more once that is loaded. Fails with -EBADMSG for what is no file of the set, which
 * only a forged layout gives. */
int sample_set_want_files(const struct sample_set *set, uint32_t first_file,
                          struct index_wants *wants);
