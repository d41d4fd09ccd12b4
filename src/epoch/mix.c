#include "epoch/mix.h"

#include "epoch/shuffle.h"

/* The part of `amount` that goes to the sources [first, end). */
static uint64_t part_of(const struct epoch_spec *spec, size_t first, size_t end, uint64_t amount)
{
    unsigned __int128 own = 0;
    unsigned __int128 all = 0;
    for (size_t source = 0; source < spec->source_count; source++) {
        own += source >= first && source < end ? spec->sources[source].weight : 0;
        all += spec->sources[source].weight;
    }
    return all > 0 ? (uint64_t)(amount * own / all) : amount;
}

uint64_t mix_part(const struct epoch_spec *spec, size_t source, uint64_t amount)
{
    return part_of(spec, source, source + 1, amount);
}

void mix_start(struct mix *mix, const struct epoch_spec *spec)
{
    mix->seed = spec->order.seed;
    mix->lanes = spec->order.window > 0 ? spec->order.lanes : 1;
    mix->source_count = spec->source_count;
    for (size_t source = 0; source <= spec->source_count; source++)
        mix->draws_before[source] = part_of(spec, 0, source, spec->order.count);
}

/* Some rows of one lane, which are being halved. */
struct rows {
    uint64_t key;
    uint64_t first;
    uint64_t count;
    uint64_t rounding;
};

static void draw_rounding(struct rows *rows)
{
    rows->rounding = shuffle_draw(rows->key, rows->first + rows->count / 2) % rows->count;
}

static struct rows rows_of(const struct mix *mix, uint64_t lane)
{
    struct rows rows = {
        .key = shuffle_draw(shuffle_draw(mix->seed, EPOCH_SOURCE_LIMIT), lane),
        .count = shuffle_share(mix->draws_before[mix->source_count], mix->lanes, lane),
    };
    draw_rounding(&rows);
    return rows;
}

/* How many of `draws` in the rows fall in their first half. */
static uint64_t in_first_half(const struct rows *rows, uint64_t draws)
{
    return (draws * (rows->count / 2) + rows->rounding) / rows->count;
}

static void take_half(struct rows *rows, bool is_first)
{
    uint64_t half = rows->count / 2;
    rows->first += is_first ? 0 : half;
    rows->count = is_first ? half : rows->count - half;
    draw_rounding(rows);
}

/* The number of the source's first draw in the lane. */
static uint64_t first_in_lane(const struct mix *mix, uint32_t source, uint64_t lane)
{
    return (lane + mix->lanes - mix->draws_before[source] % mix->lanes) % mix->lanes;
}

struct mix_draw mix_draw_at(const struct mix *mix, uint64_t position)
{
    uint64_t lane = position % mix->lanes;
    /* Each counts the draws of all the sources before one: in the rows, and in earlier rows. */
    uint64_t within[EPOCH_SOURCE_LIMIT + 1] = {0};
    uint64_t earlier[EPOCH_SOURCE_LIMIT + 1] = {0};
    for (size_t i = 1; i <= mix->source_count; i++)
        within[i] = shuffle_share(mix->draws_before[i], mix->lanes, lane);
    for (struct rows rows = rows_of(mix, lane); rows.count > 1;) {
        bool is_first = position / mix->lanes < rows.first + rows.count / 2;
        for (size_t i = 1; i <= mix->source_count; i++) {
            uint64_t first = in_first_half(&rows, within[i]);
            earlier[i] += is_first ? 0 : first;
            within[i] = is_first ? first : within[i] - first;
        }
        take_half(&rows, is_first);
    }
    uint32_t source = 0;
    while (source + 1 < mix->source_count && within[source + 1] == 0)
        source++;
    uint64_t turn = earlier[source + 1] - earlier[source];
    return (struct mix_draw){source, first_in_lane(mix, source, lane) + turn * mix->lanes};
}

uint64_t mix_position_of(const struct mix *mix, struct mix_draw draw)
{
    const uint64_t *before = &mix->draws_before[draw.source];
    if (draw.number >= before[1] - before[0])
        return UINT64_MAX;
    uint64_t lane = (before[0] + draw.number) % mix->lanes;
    uint64_t turn = draw.number / mix->lanes;
    uint64_t low = shuffle_share(before[0], mix->lanes, lane);
    uint64_t high = shuffle_share(before[1], mix->lanes, lane);
    struct rows rows = rows_of(mix, lane);
    while (rows.count > 1) {
        uint64_t first_low = in_first_half(&rows, low);
        uint64_t first_high = in_first_half(&rows, high);
        bool is_first = turn < first_high - first_low;
        turn -= is_first ? 0 : first_high - first_low;
        low = is_first ? first_low : low - first_low;
        high = is_first ? first_high : high - first_high;
        take_half(&rows, is_first);
    }
    return rows.first * mix->lanes + lane;
}
