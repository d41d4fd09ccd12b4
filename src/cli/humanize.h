/* Numbers for people. */
#pragma once

struct figure {
    char text[32];
};

/* 12,345, or 0.25 for a small fraction. */
struct figure humanize_count(double count);

/* 1.5 MiB */
struct figure humanize_bytes(double bytes);

/* 250 us, 1.5 ms, 12 s, 3.5 h */
struct figure humanize_time(double seconds);

static inline const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

/* `part` over `whole`, or 0 when the whole is nothing. */
static inline double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}
