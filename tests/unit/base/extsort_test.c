#include "../support.h"

#include "base/extsort.h"

START_TEST(many_runs_merge_in_order_and_keep_ties_as_added)
{
    enum {
        COUNT = 20000
    };
    AUTO(sorter_free) struct sorter *sorter = NULL;
    assert_ok(sorter_create(".", 1024, &sorter));
    for (uint32_t i = 0; i < COUNT; i++) {
        char key[2] = {(char)random_below(256), (char)random_below(4)};
        assert_ok(sorter_add(sorter, (struct text){key, random_below(3)},
                             (struct text){(char *)&i, sizeof(i)}));
    }
    assert_ok(sorter_finish(sorter));

    struct sorter_record previous = {text_of(""), text_of("")};
    int64_t previous_position = -1;
    size_t count = 0;
    for (struct sorter_record record; sorter_next(sorter, &record); count++) {
        uint32_t position;
        memcpy(&position, record.value.data, sizeof(position));
        int order = text_compare(previous.key, record.key);
        ck_assert(order < 0 || (order == 0 && previous_position < position));
        previous = record;
        previous_position = position;
    }
    ck_assert_uint_eq(count, COUNT);
}

START_TEST(an_empty_sorter_gives_nothing)
{
    AUTO(sorter_free) struct sorter *sorter = NULL;
    struct sorter_record record;
    assert_ok(sorter_create(".", 1024, &sorter));
    assert_ok(sorter_finish(sorter));
    ck_assert(!sorter_next(sorter, &record));
}

TEST_CASE(sorter, many_runs_merge_in_order_and_keep_ties_as_added, an_empty_sorter_gives_nothing)
