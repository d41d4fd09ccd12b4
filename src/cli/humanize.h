/* Numbers for people. */
#pragma once

struct human_text {
    char text[32];
};

/* 12,345, or 0.25 for a small fraction. */
struct human_text humanize_count(double count);

/* 1.5 MiB */
struct human_text humanize_bytes(double bytes);

/* 250 us, 1.5 ms, 12 s, 3.5 h */
struct human_text humanize_time(double seconds);

static inline const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

/* `amount` over `whole`, or 0 when the whole is nothing. */
static inline double ratio(double amount, double whole)
{
    return whole > 0 ? amount / whole : 0;
}
