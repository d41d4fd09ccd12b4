#include "cli/humanize.h"

#include <stdio.h>

#include "base/number.h"

struct unit {
    const char *name;
    double size;
};

struct figure humanize_count(double count)
{
    struct figure figure;
    if (count > 0 && count < 10 && count != (int)count) {
        snprintf(figure.text, sizeof(figure.text), "%.*f", count < 1 ? 2 : 1, count);
        return figure;
    }
    char digits[24];
    int size = snprintf(digits, sizeof(digits), "%.0f", MIN(MAX(count, 0), 1e19));
    char *out = figure.text;
    for (int i = 0; i <= size; i++) {
        if (i > 0 && i < size && (size - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    return figure;
}

static struct figure in_units(double amount, const struct unit *units, size_t count)
{
    const struct unit *unit = units;
    while (unit + 1 < units + count && amount >= unit[1].size)
        unit++;
    struct figure figure;
    double scaled = amount / unit->size;
    snprintf(figure.text, sizeof(figure.text), "%.*f %s", unit > units && scaled < 100, scaled,
             unit->name);
    return figure;
}

struct figure humanize_bytes(double bytes)
{
    static const struct unit units[] = {
        {"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    return in_units(bytes, units, COUNT_OF(units));
}

struct figure humanize_time(double seconds)
{
    static const struct unit units[] = {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1},
                                        {"min", 60},  {"h", 3600},  {"days", 86400}};
    return seconds > 0 ? in_units(seconds, units, COUNT_OF(units)) : (struct figure){"0 s"};
}
