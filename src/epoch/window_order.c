#include "epoch/window_order.h"

#include "epoch/shuffle.h"

enum {
    BLOCKS_IN_A_WINDOW = 1024,
    /* Past these, tracks share stripes, so that a rank needs few shards' part of the index. */
    USUAL_STRIPES = 4096,
    FEWEST_STRIPES_IN_A_LANE = 8,
    /* A default lane has this many blocks, unless that leaves too few lanes. */
    BLOCKS_IN_A_LANE = 4,
    FEW_LANES = 24,
};

/* What a random number is drawn for. */
enum purpose {
    FOR_START,
    FOR_STRIPES,
    FOR_TURNS,
    FOR_FIRST_BLOCK,
    FOR_BLOCKS,
    FOR_SAMPLES,
    FOR_LOOSE_SAMPLES,
};

static uint64_t draw(uint64_t key, enum purpose purpose, uint64_t number)
{
    return shuffle_draw(shuffle_draw(key, purpose), number);
}

/* The rest of the window is for blocks that come out larger than the mean. */
static uint64_t usual_part(uint64_t bytes)
{
    return bytes * 4 / 5;
}

uint64_t window_default_block(uint64_t window)
{
    return MIN(MAX(window / BLOCKS_IN_A_WINDOW, 256 * KIB), 4 * MIB);
}

uint64_t window_default_lanes(uint64_t window, uint64_t block)
{
    static const uint64_t choices[] = {1, 2, 4, 8, 24, 48, 96, 192, 384, 768, 1536, 3072};
    uint64_t blocks = usual_part(window) / block;
    uint64_t most = MAX(blocks / BLOCKS_IN_A_LANE, MIN(blocks, (uint64_t)FEW_LANES));
    return choices[last_at_most(choices, sizeof(*choices), COUNT_OF(choices), most)];
}

static uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return round_up(value, divisor) / divisor;
}

struct window_order window_order_of(const struct sample_set *samples, uint64_t window,
                                    uint64_t block, uint64_t lanes)
{
    uint32_t packed = sample_set_packed_count(samples);
    uint64_t mean = packed > 0 ? sample_set_bytes(samples, 0, packed) / packed : block;
    mean = MIN(MAX(mean, 1), (uint64_t)INT64_MAX);     /* whatever an index claims */
    uint64_t room = usual_part(window / lanes) / mean; /* in a lane, in samples */
    uint64_t block_samples = MAX(MIN(divide_up(block, mean), room), 1);
    uint64_t in_lane = MAX(MIN(room, sample_set_sample_count(samples) / lanes) / block_samples, 1);
    uint64_t tracks =
        divide_up(in_lane, MAX(USUAL_STRIPES / lanes, (uint64_t)FEWEST_STRIPES_IN_A_LANE));
    uint64_t stripes = in_lane / tracks;
    return (struct window_order){
        .samples = samples,
        .lanes = lanes,
        .stripes = stripes,
        .tracks = tracks,
        .block_samples = block_samples,
        .block_limit = window / (lanes * stripes * tracks),
    };
}

/* Neighbouring samples, and which of their turns a position is. */
struct run {
    uint64_t start;
    uint64_t count;
    uint64_t step;
};

/* A lane's stripes take their turns in a rotation that changes at each step. */
struct rotation {
    uint64_t count; /* fewer at the last step, which only the longer stripes have */
    uint64_t shift;
};

static struct rotation rotation_at(const struct window_order *order, uint64_t key, uint64_t step,
                                   uint64_t lane)
{
    uint64_t samples = sample_set_sample_count(order->samples);
    uint64_t all = order->lanes * order->stripes;
    uint64_t count =
        step < samples / all ? order->stripes : shuffle_share(samples % all, order->lanes, lane);
    return (struct rotation){count, draw(key, FOR_TURNS, step * all + lane) % count};
}

/* The first stripes to take a turn are one sample longer, and lie evenly spread among the rest. */
static struct run find_stripe(const struct window_order *order, uint64_t key, uint64_t position,
                              uint32_t *stripe)
{
    uint64_t samples = sample_set_sample_count(order->samples);
    uint64_t all = order->lanes * order->stripes;
    uint64_t longer = samples % all;
    uint64_t lane = position % order->lanes;
    struct rotation rotation = rotation_at(order, key, position / all, lane);
    uint64_t row = (position % all / order->lanes + rotation.shift) % rotation.count;
    *stripe = (uint32_t)(row * order->lanes + lane);

    uint64_t seed = draw(key, FOR_STRIPES, 0);
    uint64_t at =
        *stripe < longer
            ? ((shuffled_narrowly(seed, longer, *stripe) + 1) * all - 1) / longer
            : shuffled_narrowly(seed, all - longer, *stripe - longer) * all / (all - longer);
    uint64_t start = at * samples / all;
    return (struct run){start, (at + 1) * samples / all - start, position / all};
}

static struct run find_track(const struct window_order *order, struct run stripe)
{
    uint64_t track = stripe.step % order->tracks;
    uint64_t before =
        track * (stripe.count / order->tracks) + MIN(track, stripe.count % order->tracks);
    return (struct run){stripe.start + before, shuffle_share(stripe.count, order->tracks, track),
                        stripe.step / order->tracks};
}

/* The first block is cut short, so that the tracks do not all change blocks at once. */
static struct run find_block(const struct window_order *order, uint64_t key, struct run track)
{
    uint64_t size = order->block_samples;
    uint64_t head = track.count > size ? draw(key, FOR_FIRST_BLOCK, track.start) % size : 0;
    if (track.step < head)
        return (struct run){track.start, head, track.step};
    uint64_t full = (track.count - head) / size;
    uint64_t number = (track.step - head) / size;
    if (number < full)
        number = shuffled_narrowly(draw(key, FOR_BLOCKS, track.start), full, number);
    uint64_t before = head + number * size;
    return (struct run){track.start + before, MIN(size, track.count - before),
                        (track.step - head) % size};
}

/* A loose sample ends up alone, and no block runs on from the last place to the first. */
static struct run halve_to_fit(const struct window_order *order, struct run block)
{
    const struct sample_set *samples = order->samples;
    for (;;) {
        block.start %= sample_set_sample_count(samples);
        if (block.count == 1 || (block.start + block.count <= sample_set_packed_count(samples) &&
                                 sample_set_bytes(samples, (uint32_t)block.start,
                                                  (uint32_t)block.count) <= order->block_limit))
            return block;
        uint64_t half = block.count / 2;
        block = block.step < half
                    ? (struct run){block.start, half, block.step}
                    : (struct run){block.start + half, block.count - half, block.step - half};
    }
}

/* The block of a position, before it is halved. */
static struct run find_whole_block(const struct window_order *order, uint64_t key, struct run track)
{
    struct run found = find_block(order, key, track);
    found.start += draw(key, FOR_START, 0) % sample_set_sample_count(order->samples);
    return found;
}

bool window_order_want(const struct window_order *order, uint64_t key, uint32_t position,
                       struct index_wants *wants)
{
    uint64_t samples = sample_set_sample_count(order->samples);
    struct run stripe = find_stripe(order, key, position, &(uint32_t){0});
    struct run block = find_whole_block(order, key, find_track(order, stripe));
    uint64_t start = block.start % samples;
    uint64_t end = start + block.count;
    bool has_wrapped = sample_set_want_bytes(order->samples, 0, end - MIN(end, samples), wants);
    return sample_set_want_bytes(order->samples, start, end, wants) && has_wrapped;
}

uint32_t window_order_at(const struct window_order *order, uint64_t key, uint32_t position,
                         struct window_block *block)
{
    uint64_t samples = sample_set_sample_count(order->samples);
    uint64_t packed = sample_set_packed_count(order->samples);
    struct run stripe = find_stripe(order, key, position, &block->stripe);
    struct run track = find_track(order, stripe);
    struct run found = halve_to_fit(order, find_whole_block(order, key, track));
    if (found.start >= packed)
        found.start = packed + shuffled_narrowly(draw(key, FOR_LOOSE_SAMPLES, 0), samples - packed,
                                                 found.start - packed);
    block->first = (uint32_t)found.start;
    block->count = (uint32_t)found.count;
    block->track = (uint32_t)(stripe.step % order->tracks);
    block->step = (uint32_t)(track.step - found.step);
    return (uint32_t)(found.start + shuffled_narrowly(draw(key, FOR_SAMPLES, found.start),
                                                      found.count, found.step));
}

uint32_t window_order_position(const struct window_order *order, uint64_t key,
                               const struct window_block *block, uint32_t use)
{
    uint64_t step = ((uint64_t)block->step + use) * order->tracks + block->track;
    uint64_t lane = block->stripe % order->lanes;
    struct rotation rotation = rotation_at(order, key, step, lane);
    uint64_t row =
        (block->stripe / order->lanes + rotation.count - rotation.shift) % rotation.count;
    return (uint32_t)((step * order->stripes + row) * order->lanes + lane);
}
