/* How many bytes have lately arrived. One thread at a time may call these. */
#pragma once

#include "base/number.h"

enum {
    RATE_METER_PERIOD_MS = 250
};

struct rate_meter {
    int64_t period;
    uint64_t bytes;
    uint64_t earlier_bytes; /* of the period before */
};

static inline void rate_meter_add(struct rate_meter *meter, int64_t now_ms, uint64_t bytes)
{
    int64_t period = now_ms / RATE_METER_PERIOD_MS;
    if (period != meter->period)
        *meter = (struct rate_meter){period, 0, period == meter->period + 1 ? meter->bytes : 0};
    meter->bytes += bytes;
}

/* What a second would bring, at the faster rate of this period and the last. */
static inline uint64_t rate_meter_per_second(struct rate_meter *meter, int64_t now_ms)
{
    rate_meter_add(meter, now_ms, 0);
    return MAX(meter->bytes, meter->earlier_bytes) * (1000 / RATE_METER_PERIOD_MS);
}
