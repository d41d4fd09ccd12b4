#include "base/rate_meter.h"

#include "../support.h"

START_TEST(follows_a_source_that_speeds_up_and_stops)
{
    struct rate_meter meter = {0};
    rate_meter_add(&meter, 1000, 10);
    rate_meter_add(&meter, 1249, 20);
    ck_assert_uint_eq(rate_meter_per_second(&meter, 1249), 120);
    rate_meter_add(&meter, 1250, 5);
    ck_assert_uint_eq(rate_meter_per_second(&meter, 1300), 120);
    ck_assert_uint_eq(rate_meter_per_second(&meter, 1500), 20);
    rate_meter_add(&meter, 1600, 100);
    ck_assert_uint_eq(rate_meter_per_second(&meter, 1600), 400);
    ck_assert_uint_eq(rate_meter_per_second(&meter, 2000), 0);
}

TEST_CASE(rate_meter, follows_a_source_that_speeds_up_and_stops)
