#include "net/pacing.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/number.h"

enum {
    ANSWERS_BETWEEN_ESTIMATES = 8,
    FIRST_HEDGE_AFTER_US = 1000 * 1000,
    /* A busy machine alone can hold a request up for less. */
    SOONEST_HEDGE_US = 40 * 1000,
    REQUESTS_FOR_EACH_HEDGE = 10,
    USUAL_HEDGE_BURST = 8,
    LARGEST_HEDGE_BURST = 128,
    UNEARNED_HEDGES = 4,
    FIRST_PAUSE_US = 25 * 1000,
    LONGEST_PAUSE_US = 2000 * 1000,
};

void pacing_note_request(struct pacing *pacing)
{
    pacing->hedge_debt -= pacing->hedge_debt > 0;
    pacing->hedge_credit += pacing->hedge_credit < LARGEST_HEDGE_BURST * REQUESTS_FOR_EACH_HEDGE;
}

static int compare_latencies(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

/* The 90th percentile is still an ordinary answer when several in a hundred stall. */
void pacing_note_answer(struct pacing *pacing, int64_t latency_us)
{
    size_t capacity = COUNT_OF(pacing->latencies_us);
    pacing->latencies_us[pacing->answer_count++ % capacity] = (uint32_t)MIN(latency_us, UINT32_MAX);
    size_t count = MIN(pacing->answer_count, capacity);
    if (pacing->answer_count % MAX(count / 4, ANSWERS_BETWEEN_ESTIMATES) != 0)
        return;
    uint32_t sorted[COUNT_OF(pacing->latencies_us)];
    memcpy(sorted, pacing->latencies_us, sizeof(sorted));
    qsort(sorted, count, sizeof(*sorted), compare_latencies);
    pacing->hedge_after_us = MAX((int64_t)sorted[count * 9 / 10] * 3 / 2, SOONEST_HEDGE_US);
}

/* A pause of the whole server spends a burst on requests that were about to be answered. So only
 * those that stay silent much longer may spend all of the credit. */
bool pacing_grants_hedge(struct pacing *pacing, int64_t silence_us)
{
    int64_t after_us = pacing->hedge_after_us > 0 ? pacing->hedge_after_us : FIRST_HEDGE_AFTER_US;
    bool is_overdue = silence_us >= after_us * 3 / 2;
    if (silence_us < after_us ||
        pacing->hedge_credit <= -UNEARNED_HEDGES * REQUESTS_FOR_EACH_HEDGE ||
        (!is_overdue && pacing->hedge_debt >= USUAL_HEDGE_BURST * REQUESTS_FOR_EACH_HEDGE))
        return false;
    pacing->hedge_credit -= REQUESTS_FOR_EACH_HEDGE;
    pacing->hedge_debt += is_overdue ? 0 : REQUESTS_FOR_EACH_HEDGE;
    return true;
}

int64_t pacing_pause_us(unsigned failures)
{
    int64_t longest = MIN((int64_t)FIRST_PAUSE_US << MIN(failures, 10), LONGEST_PAUSE_US);
    uint32_t chance;
    if (getrandom(&chance, sizeof(chance), GRND_NONBLOCK) < 0)
        return longest;
    return longest / 2 + chance % (longest / 2);
}
