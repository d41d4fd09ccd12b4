/* One rank's samples, in the order that an epoch's settings give. It never changes, so any number
 * of threads may use it. No call takes a pass over the samples or over earlier positions. */
#pragma once

#include "epoch/window_order.h"

struct order;

/* `sets` has one for each of the spec's sources, unless those are items. Those of a mix must have
 * samples, and with a window they must be laid out. */
int order_create(const struct epoch_spec *spec, struct sample_set *const *sets,
                 struct order **order);
void order_free(struct order *order);
DEFINE_CLEANUP(struct order, order_free)

/* How many samples this rank takes, and how many the whole job's order has before `skip=`. */
uint64_t order_count(const struct order *order);
uint64_t order_job_count(const struct order *order);

size_t order_source_count(const struct order *order);
uint64_t order_source_size(const struct order *order, size_t source);

/* NULL for items. */
struct sample_set *order_source_set(const struct order *order, size_t source);

/* Samples that are stored together and read at about the same time. A loose sample is a block by
 * itself, and so is one that `even=pad` repeats. */
struct order_block {
    uint64_t number; /* unique in the epoch, also when a mix starts a source again */
    uint32_t source;
    uint32_t pass; /* how often the source has started again */
    bool is_padding;
    struct window_block window;
};

struct order_sample {
    uint32_t source;
    uint32_t number;              /* in its source */
    const struct sample_set *set; /* NULL for an item */
    uint32_t first_file;          /* sample_set_next_file gives the others */
    struct order_block block;     /* only with a window */
};

/* Loads what an index in parts has of these of the rank's samples, and fails as index/parts.h says.
 */
int order_load(const struct order *order, uint64_t first, uint64_t past, struct error *error);
bool order_is_lazy(const struct order *order); /* whether anything ever has to be loaded */
bool order_is_loaded(const struct order *order, uint64_t index);

/* This rank's `index`th sample, which must be below order_count, and be loaded. */
struct order_sample order_sample_at(const struct order *order, uint64_t index);

/* Appends the node numbers of its loaded samples' files, by object and then as they are stored. */
int order_block_files(const struct order *order, const struct index *index,
                      const struct order_block *block, struct buffer *files);

/* How many of its samples this rank takes. It costs about as much as finding each of them. */
uint32_t order_block_uses(const struct order *order, const struct order_block *block);

/* This rank's part of the window, or of the packed samples if they are smaller. 0 with no window.
 */
uint64_t order_window_bytes(const struct order *order);
