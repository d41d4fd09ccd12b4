#include "base/u64_map.h"

#include "../support.h"

enum {
    KEYS = 3000
};

/* The keys crowd a few slots at the table's end, so runs are long and wrap round. */
static uint64_t key_for(uint32_t number)
{
    return (uint64_t)(number + 1) << 32 | (UINT32_MAX - number % 50);
}

START_TEST(agrees_with_an_array_through_sets_and_removals)
{
    static uint64_t model[KEYS];
    struct u64_map table = {0};
    for (uint64_t step = 1; step <= 20000; step++) {
        uint32_t number = random_below(KEYS);
        model[number] = random_below(3) == 0 ? 0 : step;
        if (model[number] == 0)
            u64_map_remove(&table, key_for(number));
        else
            ck_assert_int_eq(u64_map_set(&table, key_for(number), step), 0);
    }
    size_t count = 0;
    for (uint32_t number = 0; number < KEYS; number++) {
        ck_assert_uint_eq(u64_map_find(&table, key_for(number)), model[number]);
        count += model[number] != 0;
    }
    ck_assert_uint_eq(table.count, count);
    u64_map_release(&table);
}

TEST_CASE(u64_map, agrees_with_an_array_through_sets_and_removals)
