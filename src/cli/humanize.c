#include "cli/humanize.h"

#include <stdio.h>

#include "base/number.h"

struct unit {
    const char *name;
    double size;
};

struct human_text humanize_count(double count)
{
    struct human_text result;
    if (count > 0 && count < 10 && count != (int)count) {
        snprintf(result.text, sizeof(result.text), "%.*f", count < 1 ? 2 : 1, count);
        return result;
    }
    char digits[24];
    int size = snprintf(digits, sizeof(digits), "%.0f", MIN(MAX(count, 0), 1e19));
    char *out = result.text;
    for (int i = 0; i <= size; i++) {
        if (i > 0 && i < size && (size - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return result;
}

static struct human_text in_units(double amount, const struct unit *units, size_t count)
{
    const struct unit *unit = units;
    while (unit + 1 < units + count && amount >= unit[1].size)
        unit++;
    struct human_text result;
    double scaled = amount / unit->size;
    snprintf(result.text, sizeof(result.text), "%.*f %s", unit > units && scaled < 100, scaled,
             unit->name);
    return result;
}

struct human_text humanize_bytes(double bytes)
{
    static const struct unit units[] = {
        {"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    return in_units(bytes, units, COUNT_OF(units));
}

struct human_text humanize_time(double seconds)
{
    static const struct unit units[] = {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1},
                                        {"min", 60},  {"h", 3600},  {"days", 86400}};
    return seconds > 0 ? in_units(seconds, units, COUNT_OF(units)) : (struct human_text){"0 s"};
}
