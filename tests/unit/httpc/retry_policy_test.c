#include "../support.h"

#include "base/number.h"
#include "httpc/retry_policy.h"

enum {
    MS = 1000,
    SILENT_SINCE = 1000 * MS,
    NOW = 1500 * MS,
};

static struct pacing pacing;

static void answer_quickly(unsigned count, uint64_t size)
{
    for (unsigned i = 0; i < count; i++) {
        pacing_note_request(&pacing, size);
        pacing_note_answer(&pacing, 0, MS);
    }
}

START_TEST(silence_on_a_busy_link_is_a_stall_only_once_a_later_request_is_answered)
{
    answer_quickly(100, KIB);
    pacing_note_progress(&pacing, NOW - MS);
    pacing_note_answer(&pacing, SILENT_SINCE - MS, SILENT_SINCE);
    ck_assert(!pacing_grants_hedge(&pacing, KIB, SILENT_SINCE, NOW));
    pacing_note_answer(&pacing, SILENT_SINCE + MS, SILENT_SINCE + 2L * MS);
    ck_assert(pacing_grants_hedge(&pacing, KIB, SILENT_SINCE, NOW));
}

START_TEST(silence_on_an_idle_link_is_a_stall_and_sooner_for_a_small_request)
{
    answer_quickly(100, KIB);
    pacing_note_progress(&pacing, SILENT_SINCE);
    ck_assert(!pacing_grants_hedge(&pacing, 8 * MIB, SILENT_SINCE, SILENT_SINCE + 100L * MS));
    ck_assert(pacing_grants_hedge(&pacing, KIB, SILENT_SINCE, SILENT_SINCE + 100L * MS));
    ck_assert(pacing_grants_hedge(&pacing, 8 * MIB, SILENT_SINCE, NOW));
}

START_TEST(small_requests_do_not_pay_for_large_hedges_nor_go_without)
{
    answer_quickly(1000, KIB);
    answer_quickly(64, 4 * MIB);
    unsigned granted = 0;
    while (pacing_grants_hedge(&pacing, 4 * MIB, SILENT_SINCE, NOW))
        granted++;
    ck_assert_uint_eq(granted, 64 / 32 + 1);
    ck_assert(pacing_grants_hedge(&pacing, KIB, SILENT_SINCE, NOW));
}

TEST_CASE(pacing, silence_on_a_busy_link_is_a_stall_only_once_a_later_request_is_answered,
          silence_on_an_idle_link_is_a_stall_and_sooner_for_a_small_request,
          small_requests_do_not_pay_for_large_hedges_nor_go_without)
