#include "httpc/retry_policy.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/number.h"

#define LARGEST_SMALL_REQUEST (256 * KIB)
#define UNEARNED_HEDGE_BYTES ((int64_t)MIB)
#define LARGEST_BYTE_CREDIT ((int64_t)(64 * MIB))

enum {
    ANSWERS_BETWEEN_ESTIMATES = 8,
    FIRST_HEDGE_AFTER_US = 1000 * 1000,
    /* A busy machine alone can hold a request up for less. */
    SOONEST_HEDGE_US = 40 * 1000,
    REQUESTS_FOR_EACH_HEDGE = 10,
    BYTES_FOR_EACH_IN_SMALL_HEDGES = 16,
    BYTES_FOR_EACH_IN_LARGE_HEDGES = 32,
    SLOWEST_BYTES_PER_US = 32,
    USUAL_HEDGE_BURST = 8,
    LARGEST_HEDGE_BURST = 128,
    UNEARNED_HEDGES = 4,
    FIRST_PAUSE_US = 25 * 1000,
    LONGEST_PAUSE_US = 2000 * 1000,
};

static bool is_large(uint64_t size)
{
    return size > LARGEST_SMALL_REQUEST;
}

void retry_policy_note_request(struct retry_policy *policy, uint64_t size)
{
    int64_t *bytes = &policy->byte_credits[is_large(size)];
    uint64_t earned =
        size / (is_large(size) ? BYTES_FOR_EACH_IN_LARGE_HEDGES : BYTES_FOR_EACH_IN_SMALL_HEDGES);
    *bytes = MIN(*bytes + (int64_t)earned, LARGEST_BYTE_CREDIT);
    policy->hedge_debt -= policy->hedge_debt > 0;
    policy->hedge_credit += policy->hedge_credit < LARGEST_HEDGE_BURST * REQUESTS_FOR_EACH_HEDGE;
}

void retry_policy_note_progress(struct retry_policy *policy, int64_t at_us)
{
    policy->heard_us = MAX(policy->heard_us, at_us);
}

static int compare_latencies(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

/* The 90th percentile is still an ordinary answer when several in a hundred stall. */
void retry_policy_note_answer(struct retry_policy *policy, int64_t started_us, int64_t answered_us)
{
    int64_t latency_us = answered_us - started_us;
    policy->latest_answered_start_us = MAX(policy->latest_answered_start_us, started_us);
    size_t capacity = COUNT_OF(policy->latencies_us);
    policy->latencies_us[policy->answer_count++ % capacity] = (uint32_t)MIN(latency_us, UINT32_MAX);
    size_t count = MIN(policy->answer_count, capacity);
    if (policy->answer_count % MAX(count / 4, ANSWERS_BETWEEN_ESTIMATES) != 0)
        return;
    uint32_t sorted[COUNT_OF(policy->latencies_us)];
    memcpy(sorted, policy->latencies_us, sizeof(sorted));
    qsort(sorted, count, sizeof(*sorted), compare_latencies);
    policy->hedge_after_us = MAX((int64_t)sorted[count * 9 / 10] * 3 / 2, SOONEST_HEDGE_US);
}

/* A large range is costly to fetch twice, so it is waited for longer. */
static int64_t size_allowance_us(uint64_t size)
{
    return (int64_t)(size / SLOWEST_BYTES_PER_US);
}

/* While other answers fill the link, a silent request may only be waiting for its turn, and a hedge
 * would wait behind it. It is stalled if a later one has come whole, or if the link is idle. */
static bool is_stalled(const struct retry_policy *policy, uint64_t size, int64_t heard_us,
                       int64_t now_us)
{
    return policy->latest_answered_start_us > heard_us ||
           now_us - policy->heard_us >= SOONEST_HEDGE_US + size_allowance_us(size);
}

/* A pause of the whole server spends a burst on requests that were about to be answered. So only
 * those that stay silent much longer may spend all of the credit. */
bool retry_policy_grants_hedge(struct retry_policy *policy, uint64_t size, int64_t heard_us,
                               int64_t now_us)
{
    int64_t silence_us = now_us - heard_us;
    int64_t *bytes = &policy->byte_credits[is_large(size)];
    int64_t after_us = policy->hedge_after_us > 0 ? policy->hedge_after_us : FIRST_HEDGE_AFTER_US;
    after_us += size_allowance_us(size);
    bool is_overdue = silence_us >= after_us * 3 / 2;
    if (silence_us < after_us || !is_stalled(policy, size, heard_us, now_us) ||
        *bytes <= -UNEARNED_HEDGE_BYTES ||
        policy->hedge_credit <= -UNEARNED_HEDGES * REQUESTS_FOR_EACH_HEDGE ||
        (!is_overdue && policy->hedge_debt >= USUAL_HEDGE_BURST * REQUESTS_FOR_EACH_HEDGE))
        return false;
    *bytes -= (int64_t)size;
    policy->hedge_credit -= REQUESTS_FOR_EACH_HEDGE;
    policy->hedge_debt += is_overdue ? 0 : REQUESTS_FOR_EACH_HEDGE;
    return true;
}

int64_t retry_policy_pause_us(unsigned failures)
{
    int64_t longest = MIN((int64_t)FIRST_PAUSE_US << MIN(failures, 10), LONGEST_PAUSE_US);
    uint32_t chance;
    if (getrandom(&chance, sizeof(chance), GRND_NONBLOCK) < 0)
        return longest;
    return longest / 2 + chance % (longest / 2);
}
