#include "epoch/epoch_spec.h"

#include <ctype.h>

#include "base/cleanup.h"
#include "base/number.h"
#include "httpc/url.h"

enum setting {
    SEED,
    SIZE,
    RANK,
    WORLD,
    EVEN,
    DIRECTORY,
    FROM,
    SETTING_COUNT,
};

static const char *const setting_names[SETTING_COUNT] = {"seed", "size", "rank", "world",
                                                         "even", "dir",  "from"};

static int parse_number(struct slice text, uint64_t lowest, uint64_t highest, uint64_t *number,
                        struct error *error)
{
    bool is_valid = true;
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

static int decode(struct slice text, struct path *decoded, struct error *error)
{
    TRY(path_set(decoded, text));
    if (!url_decode(decoded->data, URL_STRICT))
        return error_set(error, -EINVAL, "%% takes two hex digits, as in %%2F; write %% as %%25");
    path_cut(decoded, strlen(decoded->data));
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
    default:
        return decode(value, setting == FROM ? &parsed->from : &parsed->directory, error);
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
                         "the settings are seed, size, dir, from, rank, world and even");
    if (given[setting])
        return error_set(error, -EINVAL, "it is given twice");
    if (value.size == 0 || value.size > PATH_LIMIT)
        return error_set(error, -EINVAL, "it needs a value");
    given[setting] = true;
    return parse_value(setting, value, parsed, error);
}

int epoch_spec_parse(struct slice name, struct epoch_spec *parsed, struct error *error)
{
    bool given[SETTING_COUNT] = {0};
    parsed->order = (struct epoch_order){.world = 1};
    path_cut(&parsed->directory, 0);
    path_cut(&parsed->from, 0);
    while (name.size > 0) {
        struct slice setting = slice_split(&name, ',');
        if (parse_setting(setting, given, parsed, error) < 0)
            return error_wrap(error, -EINVAL, "%.*s", SLICE_ARG(setting));
    }
    if (!given[SEED] || !given[SIZE])
        return error_set(error, -EINVAL, "an epoch needs seed=S,size=N");
    if (given[RANK] != given[WORLD] || parsed->order.rank >= parsed->order.world)
        return error_set(error, -EINVAL, "rank=R,world=W go together, with R from 0 to W - 1");
    return 0;
}
