/* Which source each position of a mix draws from. docs/reference/epochs.md defines it, and it must
 * never change.
 *
 * Each source has its share of the draws, which are dealt to the lanes in turn. A lane spreads its
 * own over its positions by halving them again and again, and rounding at random. So every stretch
 * of a lane is close to the weights, and no stride of ranks can fall in step with a source. */
#pragma once

#include "epoch/epoch_spec.h"

struct mix {
    uint64_t seed;
    uint64_t lanes;
    size_t source_count;
    uint64_t draws_before[EPOCH_SOURCE_LIMIT + 1]; /* each source, and the end */
};

/* A source's draws are numbered from 0, and rise within each lane. */
struct mix_draw {
    uint32_t source;
    uint64_t number;
};

void mix_start(struct mix *mix, const struct epoch_spec *spec);

/* One source's part of `amount`, by its weight and rounded down. */
uint64_t mix_part(const struct epoch_spec *spec, size_t source, uint64_t amount);

struct mix_draw mix_draw_at(const struct mix *mix, uint64_t position);

/* UINT64_MAX for a draw that the mix ends without. */
uint64_t mix_position_of(const struct mix *mix, struct mix_draw draw);
