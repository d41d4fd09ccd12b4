/* The order of one sample set under `window=`. docs/reference/epochs.md defines it, and it must
 * never change. It keeps nothing for a sample, a block or a shard.
 *
 * The samples, as they are stored, are cut into equal stripes, which are dealt to the lanes. A
 * stripe is one track or several. All tracks take turns, and each goes through its own blocks in a
 * shuffled order, one at a time. So the window is one block of each track. */
#pragma once

#include "epoch/sample_set.h"

uint64_t window_default_block(uint64_t window);
uint64_t window_default_lanes(uint64_t window, uint64_t block);

struct window_order {
    const struct sample_set *samples;
    uint64_t lanes;
    uint64_t stripes; /* in a lane */
    uint64_t tracks;  /* in a stripe */
    uint64_t block_samples;
    uint64_t block_limit; /* in bytes: a block of several samples is halved until it fits */
};

/* The set must be laid out, and not be empty. */
struct window_order window_order_of(const struct sample_set *samples, uint64_t window,
                                    uint64_t block, uint64_t lanes);

struct window_block {
    uint32_t first; /* its samples have the places from here on */
    uint32_t count;
    /* When it is read. */
    uint32_t stripe;
    uint32_t track;
    uint32_t step;
};

/* Wants what window_order_at needs of an index in parts, and returns whether that is loaded. */
bool window_order_want(const struct window_order *order, uint64_t key, uint32_t position,
                       struct index_wants *wants);

/* The place of the sample at `position`, and its block. */
uint32_t window_order_at(const struct window_order *order, uint64_t key, uint32_t position,
                         struct window_block *block);

/* The position at which the block is used for the `use`th time, from 0. */
uint32_t window_order_position(const struct window_order *order, uint64_t key,
                               const struct window_block *block, uint32_t use);
