/* When to try again, and when to try a second time at once. A zeroed struct is ready for use. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct retry_policy {
    uint32_t latencies_us[256]; /* to the first byte, of the latest answers */
    uint64_t answer_count;
    int64_t hedge_after_us;
    int64_t heard_us; /* when any request last got somewhere */
    int64_t
        latest_answered_start_us; /* the latest start among the requests that have been answered */
    /* In requests: each earns one, and pays one off. */
    int hedge_credit;
    int hedge_debt;
    /* Of small requests and of large ones, so that one large hedge does not starve the small. */
    int64_t byte_credits[2];
};

/* `size` is that of the range, or 0. */
void retry_policy_note_request(struct retry_policy *policy, uint64_t size);
void retry_policy_note_progress(struct retry_policy *policy, int64_t at_us);

/* For an answer that has come whole. `answered_us` is when its first byte came. */
void retry_policy_note_answer(struct retry_policy *policy, int64_t started_us, int64_t answered_us);

/* Whether a request that has been silent since `heard_us` gets a hedge, which is then counted. */
bool retry_policy_grants_hedge(struct retry_policy *policy, uint64_t size, int64_t heard_us,
                               int64_t now_us);

/* A random pause, which grows with the failures so far. */
int64_t retry_policy_pause_us(unsigned failures);
