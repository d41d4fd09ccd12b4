#include "../support.h"

#include <limits.h>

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

START_TEST(pauses_double_up_to_two_seconds_and_are_spread_out)
{
    const struct {
        unsigned failures;
        int64_t longest_ms;
    } steps[] = {{0, 25}, {1, 50}, {2, 100}, {6, 1600}, {7, 2000}, {64, 2000}, {UINT_MAX, 2000}};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        int64_t longest_us = steps[i].longest_ms * MS;
        int64_t least_us = INT64_MAX;
        int64_t most_us = 0;
        for (int sample = 0; sample < 200; sample++) {
            int64_t pause_us = retry_policy_pause_us(steps[i].failures);
            least_us = MIN(least_us, pause_us);
            most_us = MAX(most_us, pause_us);
        }
        ck_assert_int_ge(least_us, longest_us / 2);
        ck_assert_int_le(most_us, longest_us);
        ck_assert_int_gt(most_us - least_us, longest_us / 4);
    }
}

static bool hedges_after(int64_t silence_ms)
{
    return retry_policy_grants_hedge(&retry_policy, 0, SILENT_SINCE,
                                     SILENT_SINCE + silence_ms * MS);
}

static unsigned count_hedges_after(int64_t silence_ms)
{
    unsigned granted = 0;
    while (granted < 1000 && hedges_after(silence_ms))
        granted++;
    return granted;
}

START_TEST(with_no_answers_yet_a_hedge_waits_a_second)
{
    ck_assert(!hedges_after(999));
    ck_assert(hedges_after(1000));
}

START_TEST(a_hedge_waits_half_again_the_usual_latency_whatever_the_stragglers_take)
{
    for (int i = 0; i < 100; i++)
        retry_policy_note_answer(&retry_policy, 0, (i % 20 == 0 ? 10000L : 200L) * MS);
    ck_assert(!hedges_after(299));
    ck_assert(hedges_after(300));
}

START_TEST(quick_answers_bring_a_hedge_no_sooner_than_40_ms)
{
    answer_quickly(100, 0);
    ck_assert(!hedges_after(39));
    ck_assert(hedges_after(40));
}

START_TEST(ten_requests_earn_one_hedge_after_the_first_four)
{
    ck_assert_uint_eq(count_hedges_after(5000), 4);
    answer_quickly(100, 0);
    ck_assert_uint_eq(count_hedges_after(5000), 10);
}

START_TEST(a_short_pause_of_the_server_spends_only_a_burst_of_hedges)
{
    answer_quickly(1000, 0);
    ck_assert_uint_eq(count_hedges_after(50), 8);
    ck_assert_uint_eq(count_hedges_after(60), 4 + 100 - 8);
}

TEST_CASE(retry_policy, pauses_double_up_to_two_seconds_and_are_spread_out,
          with_no_answers_yet_a_hedge_waits_a_second,
          a_hedge_waits_half_again_the_usual_latency_whatever_the_stragglers_take,
          quick_answers_bring_a_hedge_no_sooner_than_40_ms,
          ten_requests_earn_one_hedge_after_the_first_four,
          a_short_pause_of_the_server_spends_only_a_burst_of_hedges,
          silence_on_a_busy_link_is_a_stall_only_once_a_later_request_is_answered,
          silence_on_an_idle_link_is_a_stall_and_sooner_for_a_small_request,
          small_requests_do_not_pay_for_large_hedges_nor_go_without)
