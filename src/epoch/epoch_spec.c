#include "epoch/epoch_spec.h"

#include <ctype.h>

#include "base/cleanup.h"
#include "base/number.h"
#include "epoch/window_order.h"
#include "httpc/url.h"

#define LARGEST_WINDOW ((uint64_t)1 << 50)
#define WEIGHT_UNIT UINT64_C(1000000000) /* also the largest weight */

enum {
    MOST_LANES = 1 << 20
};

enum setting {
    SEED,
    SIZE,
    RANK,
    WORLD,
    EVEN,
    SKIP,
    VERSION,
    DIRECTORY,
    FROM,
    HAS,
    UNIT,
    WINDOW,
    BLOCK,
    LANES,
    MIX,
    COUNT,
    ITEMS,
    SETTING_COUNT,
};

static const char *const setting_names[SETTING_COUNT] = {
    "seed", "size", "rank",   "world", "even",  "skip", "version", "dir",   "from",
    "has",  "unit", "window", "block", "lanes", "mix",  "count",   "items",
};

static int parse_number(struct slice text, uint64_t lowest, uint64_t highest, uint64_t *number,
                        struct error *error)
{
    bool is_valid = text.size > 0;
    *number = 0;
    for (size_t i = 0; i < text.size && is_valid; i++)
        is_valid = isdigit((unsigned char)text.data[i]) &&
                   !__builtin_mul_overflow(*number, 10, number) &&
                   !__builtin_add_overflow(*number, text.data[i] - '0', number);
    if (is_valid && *number >= lowest && *number <= highest)
        return 0;
    return error_set(error, -EINVAL, "not a whole number from %ju to %ju", (uintmax_t)lowest,
                     (uintmax_t)highest);
}

static int parse_size(struct slice text, uint64_t *size, struct error *error)
{
    int64_t bytes = 0;
    if (!slice_to_size(text, &bytes) || bytes == 0 || (uint64_t)bytes > LARGEST_WINDOW)
        return error_set(error, -EINVAL, "not a size from 1 byte to 1024T, such as 512K or 8G");
    *size = (uint64_t)bytes;
    return 0;
}

/* In billionths, so that no machine's floating point has a say in the order. */
static int parse_weight(struct slice text, uint64_t *weight, struct error *error)
{
    struct slice whole = slice_split(&text, '.');
    bool is_valid = whole.size == 0 || parse_number(whole, 0, WEIGHT_UNIT, weight, error) == 0;
    *weight = whole.size > 0 ? *weight * WEIGHT_UNIT : 0;
    uint64_t unit = WEIGHT_UNIT / 10;
    for (size_t i = 0; i < text.size && is_valid; i++, unit /= 10) {
        is_valid = isdigit((unsigned char)text.data[i]);
        *weight += unit * (uint64_t)(text.data[i] - '0');
    }
    if (is_valid && *weight > 0 && *weight <= WEIGHT_UNIT * WEIGHT_UNIT)
        return 0;
    return error_set(error, -EINVAL, "a weight is a decimal number from 0.000000001 to 1000000000");
}

int epoch_spec_decode(struct slice text, struct path *decoded, struct error *error)
{
    TRY(path_set(decoded, text));
    if (!url_decode(decoded->data, URL_STRICT))
        return error_set(error, -EINVAL, "%% takes two hex digits, as in %%2F; write %% as %%25");
    path_cut(decoded, strlen(decoded->data));
    return 0;
}

/* Gives the parts of a list in turn, empty ones too. `rest` has no data after the last. */
static bool next_part(struct slice *rest, char separator, struct slice *part)
{
    if (!rest->data)
        return false;
    bool is_last = !slice_contains(*rest, separator);
    *part = slice_split(rest, separator);
    if (is_last)
        rest->data = NULL;
    return true;
}

static int add_ending(struct slice text, struct sample_rules *rules, struct error *error)
{
    struct path decoded;
    TRY(epoch_spec_decode(text, &decoded, error));
    struct slice ending = path_slice(&decoded);
    slice_skip(&ending, ".");
    if (ending.size == 0 || slice_contains(ending, '/'))
        return error_set(error, -EINVAL, "it takes extensions, as in has=jpg|png+cls");
    if (rules->ending_count == EPOCH_ENDING_LIMIT)
        return error_set(error, -EINVAL, "it has more than %d extensions", EPOCH_ENDING_LIMIT);
    struct sample_ending *added = &rules->endings[rules->ending_count];
    uint16_t start = rules->ending_count++ > 0 ? added[-1].start + added[-1].size : 0;
    *added = (struct sample_ending){start, (uint16_t)ending.size, rules->needed_count};
    memcpy(rules->text + start, ending.data, ending.size);
    return 0;
}

static int parse_has(struct slice list, struct sample_rules *rules, struct error *error)
{
    for (struct slice need; next_part(&list, '+', &need); rules->needed_count++) {
        for (struct slice ending; next_part(&need, '|', &ending);)
            TRY(add_ending(ending, rules, error));
    }
    return 0;
}

static int parse_directory(struct slice text, struct source_spec *source, struct error *error)
{
    struct path decoded;
    source->directory = text;
    return epoch_spec_decode(text, &decoded, error);
}

/* `mix=DIR:WEIGHT+...`, or `items=N:WEIGHT+...`, or `items=N`. */
static int parse_sources(enum setting setting, struct slice list, struct epoch_spec *parsed,
                         struct error *error)
{
    struct source_spec *sources = parsed->sources;
    if (setting == ITEMS && !slice_contains(list, ':'))
        return parse_number(list, 1, UINT32_MAX, &sources->item_count, error);
    size_t count = 0;
    for (struct slice part; next_part(&list, '+', &part); parsed->source_count = ++count) {
        const char *colon = memrchr(part.data, ':', part.size);
        if (!colon || colon == part.data)
            return error_set(error, -EINVAL, "each source needs a weight, as in mix=a:3+b:0.5");
        if (count == EPOCH_SOURCE_LIMIT)
            return error_set(error, -EINVAL, "it has more than %d sources", EPOCH_SOURCE_LIMIT);
        struct slice name = slice_first(part, (size_t)(colon - part.data));
        TRY(parse_weight(slice_after(part, name.size + 1), &sources[count].weight, error));
        TRY(setting == ITEMS ? parse_number(name, 1, UINT32_MAX, &sources[count].item_count, error)
                             : parse_directory(name, &sources[count], error));
    }
    return 0;
}

static int parse_value(enum setting setting, struct slice value, struct epoch_spec *parsed,
                       struct error *error)
{
    struct epoch_order *order = &parsed->order;
    switch (setting) {
    case SEED:
        return parse_number(value, 0, UINT64_MAX, &order->seed, error);
    case SIZE:
        return parse_number(value, 1, UINT32_MAX, &order->size, error);
    case RANK:
        return parse_number(value, 0, INT32_MAX, &order->rank, error);
    case WORLD:
        return parse_number(value, 1, INT32_MAX, &order->world, error);
    case EVEN:
        order->even = slice_is(value, "pad") ? EVEN_PAD : EVEN_DROP;
        return slice_is(value, "pad") || slice_is(value, "drop")
                   ? 0
                   : error_set(error, -EINVAL, "even is pad or drop");
    case SKIP:
        return parse_number(value, 0, UINT64_MAX, &order->skip, error);
    case VERSION:
        return version_name_parse(value, &parsed->version, error);
    case DIRECTORY:
        return parse_directory(value, parsed->sources, error);
    case FROM:
        return epoch_spec_decode(value, &parsed->from, error);
    case HAS:
        return parse_has(value, &parsed->rules, error);
    case UNIT:
        parsed->rules.files_stand_alone = slice_is(value, "file");
        return slice_is(value, "file") || slice_is(value, "sample")
                   ? 0
                   : error_set(error, -EINVAL, "unit is sample or file");
    case WINDOW:
        return parse_size(value, &order->window, error);
    case BLOCK:
        return parse_size(value, &order->block, error);
    case LANES:
        return parse_number(value, 1, MOST_LANES, &order->lanes, error);
    case COUNT:
        return parse_number(value, 1, UINT32_MAX, &order->count, error);
    default:
        return parse_sources(setting, value, parsed, error);
    }
}

static int parse_setting(struct slice value, bool *given, struct epoch_spec *parsed,
                         struct error *error)
{
    struct slice name = slice_split(&value, '=');
    enum setting setting = SEED;
    while (setting < SETTING_COUNT && !slice_is(name, setting_names[setting]))
        setting++;
    if (setting == SETTING_COUNT)
        return error_set(error, -EINVAL,
                         "the settings are seed, size, version, dir, from, has, unit, mix, count, "
                         "items, window, block, lanes, skip, rank, world and even");
    if (given[setting])
        return error_set(error, -EINVAL, "it is given twice");
    if (value.size == 0)
        return error_set(error, -EINVAL, "it needs a value");
    given[setting] = true;
    return parse_value(setting, value, parsed, error);
}

static int check_sources(const bool *given, const struct epoch_spec *parsed, struct error *error)
{
    if (given[MIX] && given[DIRECTORY])
        return error_set(error, -EINVAL, "mix= names its own directories, so it takes no dir=");
    if (given[ITEMS] && (given[DIRECTORY] || given[FROM] || given[HAS] || given[UNIT] ||
                         given[MIX] || given[WINDOW]))
        return error_set(error, -EINVAL,
                         "items= orders numbers and not files, so it takes no dir=, from=, has=, "
                         "unit=, mix= or window=");
    if (given[COUNT] != (parsed->sources->weight > 0))
        return error_set(error, -EINVAL, "mix=DIR:WEIGHT+DIR:WEIGHT and count=N go together");
    return 0;
}

static int settle_window(struct epoch_order *order, struct error *error)
{
    if (order->window == 0)
        return order->block > 0 || order->lanes > 0
                   ? error_set(error, -EINVAL, "block= and lanes= need window=")
                   : 0;
    if (order->block == 0)
        order->block = window_default_block(order->window);
    if (order->block > order->window)
        return error_set(error, -EINVAL,
                         "the window of %ju bytes is smaller than a block of %ju; window= counts "
                         "bytes, as in window=8G",
                         (uintmax_t)order->window, (uintmax_t)order->block);
    if (order->lanes == 0)
        order->lanes = window_default_lanes(order->window, order->block);
    if (order->lanes > order->window / order->block)
        return error_set(error, -EINVAL,
                         "each lane needs a block, and the window holds %ju; raise window=, or "
                         "lower block= or lanes=",
                         (uintmax_t)(order->window / order->block));
    return 0;
}

int epoch_spec_parse(struct slice name, struct epoch_spec *parsed, struct error *error)
{
    bool given[SETTING_COUNT] = {0};
    *parsed = (struct epoch_spec){.order.world = 1, .source_count = 1};
    parsed->sources->directory = slice_of("");
    if (name.size > EPOCH_NAME_LIMIT)
        return error_set(error, -EINVAL, "the name is longer than %d bytes", EPOCH_NAME_LIMIT);
    while (name.size > 0) {
        struct slice setting = slice_split(&name, ',');
        if (parse_setting(setting, given, parsed, error) < 0)
            return error_wrap(error, -EINVAL, "%.*s", SLICE_ARG(setting));
    }
    if (!given[SEED] || !given[SIZE])
        return error_set(error, -EINVAL, "an epoch needs seed=S,size=N");
    if (given[RANK] != given[WORLD] || parsed->order.rank >= parsed->order.world)
        return error_set(error, -EINVAL, "rank=R,world=W go together, with R from 0 to W - 1");
    TRY(check_sources(given, parsed, error));
    return settle_window(&parsed->order, error);
}
