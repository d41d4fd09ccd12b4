#include "../support.h"

#include "base/number.h"
#include "httpc/retry_policy.h"

enum {
    MS = 1000,
    SILENT_SINCE = 1000 * MS,
    NOW = 1500 * MS,
};

static struct retry_policy retry_policy;

static void answer_quickly(unsigned count, uint64_t size)
{
    for (unsigned i = 0; i < count; i++) {
        retry_policy_note_request(&retry_policy, size);
        retry_policy_note_answer(&retry_policy, 0, MS);
    }
}

START_TEST(silence_on_a_busy_link_is_a_stall_only_once_a_later_request_is_answered)
{
    answer_quickly(100, KIB);
    retry_policy_note_progress(&retry_policy, NOW - MS);
    retry_policy_note_answer(&retry_policy, SILENT_SINCE - MS, SILENT_SINCE);
    ck_assert(!retry_policy_grants_hedge(&retry_policy, KIB, SILENT_SINCE, NOW));
    retry_policy_note_answer(&retry_policy, SILENT_SINCE + MS, SILENT_SINCE + 2L * MS);
    ck_assert(retry_policy_grants_hedge(&retry_policy, KIB, SILENT_SINCE, NOW));
}

START_TEST(silence_on_an_idle_link_is_a_stall_and_sooner_for_a_small_request)
{
    answer_quickly(100, KIB);
    retry_policy_note_progress(&retry_policy, SILENT_SINCE);
    ck_assert(
        !retry_policy_grants_hedge(&retry_policy, 8 * MIB, SILENT_SINCE, SILENT_SINCE + 100L * MS));
    ck_assert(
        retry_policy_grants_hedge(&retry_policy, KIB, SILENT_SINCE, SILENT_SINCE + 100L * MS));
    ck_assert(retry_policy_grants_hedge(&retry_policy, 8 * MIB, SILENT_SINCE, NOW));
}

START_TEST(small_requests_do_not_pay_for_large_hedges_nor_go_without)
{
    answer_quickly(1000, KIB);
    answer_quickly(64, 4 * MIB);
    unsigned granted = 0;
    while (retry_policy_grants_hedge(&retry_policy, 4 * MIB, SILENT_SINCE, NOW))
        granted++;
    ck_assert_uint_eq(granted, 64 / 32 + 1);
    ck_assert(retry_policy_grants_hedge(&retry_policy, KIB, SILENT_SINCE, NOW));
}

TEST_CASE(retry_policy, silence_on_a_busy_link_is_a_stall_only_once_a_later_request_is_answered,
          silence_on_an_idle_link_is_a_stall_and_sooner_for_a_small_request,
          small_requests_do_not_pay_for_large_hedges_nor_go_without)
