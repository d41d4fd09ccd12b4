/* When to try again, and when to try a second time at once. A zeroed struct is ready for use. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pacing {
    uint32_t latencies_us[256]; /* to the first byte, of the latest answers */
    uint64_t answer_count;
    int64_t hedge_after_us;
    /* In requests: each earns one, and pays one off. */
    int hedge_credit;
    int hedge_debt;
};

void pacing_note_request(struct pacing *pacing);
void pacing_note_answer(struct pacing *pacing, int64_t latency_us);

/* Whether a request that has been silent this long gets a hedge, which is then counted. */
bool pacing_grants_hedge(struct pacing *pacing, int64_t silence_us);

/* A random pause, which grows with the failures so far. */
int64_t pacing_pause_us(unsigned failures);
