/* How much has lately come from sources and peers. One thread at a time may call these. */
#pragma once

#include "base/number.h"

enum {
    INFLOW_PERIOD_MS = 250
};

struct inflow {
    int64_t period;
    uint64_t bytes;
    uint64_t earlier_bytes; /* of the period before */
};

static inline void inflow_add(struct inflow *inflow, int64_t now_ms, uint64_t bytes)
{
    int64_t period = now_ms / INFLOW_PERIOD_MS;
    if (period != inflow->period)
        *inflow = (struct inflow){period, 0, period == inflow->period + 1 ? inflow->bytes : 0};
    inflow->bytes += bytes;
}

/* What a second would bring, at the faster rate of this period and the last. */
static inline uint64_t inflow_per_second(struct inflow *inflow, int64_t now_ms)
{
    inflow_add(inflow, now_ms, 0);
    return MAX(inflow->bytes, inflow->earlier_bytes) * (1000 / INFLOW_PERIOD_MS);
}
