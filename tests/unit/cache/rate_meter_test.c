#include "cache/rate_meter.h"

#include "../support.h"

START_TEST(follows_a_source_that_speeds_up_and_stops)
{
    struct inflow inflow = {0};
    inflow_add(&inflow, 1000, 10);
    inflow_add(&inflow, 1249, 20);
    ck_assert_uint_eq(inflow_per_second(&inflow, 1249), 120);
    inflow_add(&inflow, 1250, 5);
    ck_assert_uint_eq(inflow_per_second(&inflow, 1300), 120);
    ck_assert_uint_eq(inflow_per_second(&inflow, 1500), 20);
    inflow_add(&inflow, 1600, 100);
    ck_assert_uint_eq(inflow_per_second(&inflow, 1600), 400);
    ck_assert_uint_eq(inflow_per_second(&inflow, 2000), 0);
}

TEST_CASE(inflow, follows_a_source_that_speeds_up_and_stops)
