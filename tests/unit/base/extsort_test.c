#include "../support.h"

#include "base/extsort.h"

START_TEST(many_runs_merge_in_order_and_keep_ties_as_added)
{
    enum {
        COUNT = 20000
    };
    AUTO(extsort_free) struct extsort *extsort = NULL;
    assert_ok(extsort_create(".", 1024, &extsort));
    for (uint32_t i = 0; i < COUNT; i++) {
        char key[2] = {(char)random_below(256), (char)random_below(4)};
        assert_ok(extsort_add(extsort, (struct slice){key, random_below(3)},
                              (struct slice){(char *)&i, sizeof(i)}));
    }
    assert_ok(extsort_finish(extsort));

    struct extsort_record previous = {slice_of(""), slice_of("")};
    int64_t previous_position = -1;
    size_t count = 0;
    for (struct extsort_record record; extsort_next(extsort, &record); count++) {
        uint32_t position;
        memcpy(&position, record.value.data, sizeof(position));
        int order = slice_compare(previous.key, record.key);
        ck_assert(order < 0 || (order == 0 && previous_position < position));
        previous = record;
        previous_position = position;
    }
    ck_assert_uint_eq(count, COUNT);
}

START_TEST(an_empty_extsort_gives_nothing)
{
    AUTO(extsort_free) struct extsort *extsort = NULL;
    struct extsort_record record;
    assert_ok(extsort_create(".", 1024, &extsort));
    assert_ok(extsort_finish(extsort));
    ck_assert(!extsort_next(extsort, &record));
}

TEST_CASE(extsort, many_runs_merge_in_order_and_keep_ties_as_added, an_empty_extsort_gives_nothing)
