#include "cache/policy.h"

#include "../support.h"

enum {
    KEY = 7,
    KEY_IN_THE_SAME_SLOT = KEY + (1 << 30),
};

static struct policy policy;

static uint64_t miss_at(uint64_t now, uint64_t key)
{
    policy.now = now;
    return policy_note_miss(&policy, key);
}

START_TEST(priority_is_the_time_of_the_third_latest_miss)
{
    assert_ok(policy_start(&policy));
    ck_assert_uint_eq(miss_at(10, KEY), 0);
    ck_assert_uint_eq(miss_at(20, KEY), 0);
    ck_assert_uint_eq(miss_at(25, KEY + 1), 0);
    ck_assert_uint_eq(miss_at(30, KEY), 10);
    ck_assert_uint_eq(miss_at(40, KEY), 20);
    policy_end(&policy);
}

START_TEST(a_key_does_not_inherit_the_misses_of_another)
{
    assert_ok(policy_start(&policy));
    miss_at(10, KEY);
    miss_at(20, KEY);
    ck_assert_uint_eq(miss_at(30, KEY_IN_THE_SAME_SLOT), 0);
    ck_assert_uint_eq(miss_at(40, KEY_IN_THE_SAME_SLOT), 0);
    policy_end(&policy);
}

START_TEST(what_was_idle_since_the_priority_is_stale)
{
    policy.now = 1000000;
    ck_assert(!policy_is_stale(&policy, 10, 0));
    ck_assert(!policy_is_stale(&policy, 10, 10));
    ck_assert(policy_is_stale(&policy, 10, 11));
    ck_assert(policy_is_stale(&policy, policy.now, ADMIT_ALWAYS));
    ck_assert(policy_is_stale(&policy, POLICY_NEVER_USED, 0));
}

START_TEST(what_was_idle_for_more_than_two_epochs_is_stale)
{
    policy.dataset_bytes = 100;
    policy.now = 210;
    ck_assert(!policy_is_stale(&policy, 10, 0));
    policy.now = 212;
    ck_assert(policy_is_stale(&policy, 10, 0));
}

/* This is why a tier that is smaller than its dataset keeps its share of the hits. */
START_TEST(shuffled_epochs_make_nothing_stale)
{
    enum {
        SAMPLES = 200,
        KEPT = 50
    };
    uint64_t last_use[KEPT];
    uint32_t order[SAMPLES];
    assert_ok(policy_start(&policy));
    policy.dataset_bytes = SAMPLES;
    for (uint32_t i = 0; i < KEPT; i++)
        last_use[i] = POLICY_START;
    for (int epoch = 0; epoch < 10; epoch++) {
        for (uint32_t i = 0; i < SAMPLES; i++) {
            uint32_t other = random_below(i + 1);
            order[i] = other < i ? order[other] : i;
            order[other] = i;
        }
        for (uint32_t i = 0; i < SAMPLES; i++) {
            policy.now++;
            if (order[i] < KEPT) {
                last_use[order[i]] = policy.now;
                continue;
            }
            uint64_t admit_priority = policy_note_miss(&policy, order[i]);
            bool is_any_stale = false;
            for (uint32_t kept = 0; kept < KEPT; kept++)
                is_any_stale |= policy_is_stale(&policy, last_use[kept], admit_priority);
            ck_assert(!is_any_stale);
        }
    }
    policy_end(&policy);
}

TEST_CASE(policy, priority_is_the_time_of_the_third_latest_miss,
          a_key_does_not_inherit_the_misses_of_another, what_was_idle_since_the_priority_is_stale,
          what_was_idle_for_more_than_two_epochs_is_stale, shuffled_epochs_make_nothing_stale)
