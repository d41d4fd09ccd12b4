/* What a scheduler is told of blocks, against what the ranks then read. */
#include "../support.h"

#include <stdio.h>

#include "base/file.h"
#include "base/u64_map.h"
#include "epoch/order.h"

enum {
    SAMPLES = 9001,
    IN_A_SHARD = 700,
    WINDOW = 1 << 20,
};

static struct dataset dataset = {.references = 1};
static struct sample_set *sets[2];

/* Directory 0 has samples of very unequal sizes, stored out of order. Directory 1 has a few. */
static void build_sets(void)
{
    AUTO(builder_free) struct builder *builder = NULL;
    assert_ok(builder_create(".", &builder, &failure));
    struct index_entry entry = {.mode = S_IFREG};
    for (uint32_t i = 0; i < SAMPLES + 40; i++) {
        struct index_object shard = {.size = UINT32_MAX, .flags = INDEX_OBJECT_ARCHIVE};
        if (i % IN_A_SHARD == 0)
            assert_ok(builder_add_object(builder, slice_of("shard"), NULL, shard, &entry.object,
                                         &failure));
        char path[32];
        snprintf(path, sizeof(path), "%d/%u", i >= SAMPLES, i * 7919 % 10007);
        entry.path = slice_of(path);
        entry.origin = entry.object;
        entry.offset += entry.size;
        entry.size = 1 + random_below(i / 100 == 9 ? 90000 : 2000);
        assert_ok(builder_add(builder, &entry, &failure));
    }
    assert_ok(builder_seal(builder, 0, &failure));
    AUTO(close) int fd = file_open_scratch(".");
    assert_ok(builder_write(builder, fd, "index", &failure));
    assert_ok(index_open(fd, "index", &dataset.index, &failure));
    for (int i = 0; i < 2; i++) {
        uint32_t directory = index_find(dataset.index, slice_of(i ? "1" : "0"));
        assert_ok(
            sample_set_create(&(struct sample_filter){.dataset = &dataset, .directory = directory},
                              &sets[i], &failure));
        assert_ok(sample_set_lay_out(sets[i], &failure));
    }
}

static struct order *open_order(const char *settings, unsigned rank, unsigned world)
{
    char name[200];
    snprintf(name, sizeof(name), "seed=9,size=1,%s,rank=%u,world=%u", settings, rank, world);
    struct epoch_spec spec;
    struct order *order;
    assert_ok(epoch_spec_parse(slice_of(name), &spec, &failure));
    assert_ok(order_create(&spec, sets, &order));
    return order;
}

static void check_files(const struct order *order, const struct order_sample *sample)
{
    AUTO(buffer_release) struct buffer buffer = {0};
    assert_ok(order_block_files(order, dataset.index, &sample->block, &buffer));
    const uint32_t *files = (const uint32_t *)buffer.data;
    bool is_among_them = false;
    bool is_sorted = true;
    for (size_t i = 0; i < buffer.size / sizeof(*files); i++) {
        is_among_them |= files[i] == sample->first_file;
        is_sorted &= i == 0 || index_node(dataset.index, files[i - 1])->offset <
                                   index_node(dataset.index, files[i])->offset;
    }
    ck_assert(is_among_them && is_sorted);
}

/* Holds each block from its first use to its last, and gives the most bytes that were held. */
static uint64_t read_rank(const struct order *order, unsigned rank, struct u64_map *readers)
{
    AUTO(u64_map_release) struct u64_map uses_left = {0};
    uint64_t held = 0;
    uint64_t most = 0;
    for (uint64_t i = 0; i < order_count(order); i++) {
        struct order_sample sample = order_sample_at(order, i);
        const struct window_block *block = &sample.block.window;
        uint64_t bytes =
            block->count > 1 ? sample_set_bytes(sample.set, block->first, block->count) : 0;
        uint64_t key = u64_map_key(sample.block.number);
        uint64_t left = u64_map_find(&uses_left, key);
        if (left == 0) {
            ck_assert_uint_eq(u64_map_find(readers, key), 0);
            assert_ok(u64_map_set(readers, key, rank + 1));
            check_files(order, &sample);
            left = order_block_uses(order, &sample.block);
            held += bytes;
            most = MAX(most, held);
        }
        if (left == 1) {
            u64_map_remove(&uses_left, key);
            held -= bytes;
        } else {
            assert_ok(u64_map_set(&uses_left, key, left - 1));
        }
    }
    ck_assert_uint_eq(uses_left.count, 0);
    return most;
}

static const char *const settings[] = {
    "window=1M,block=16K",
    "window=1M,block=16K,lanes=12,skip=1234,even=pad",
    "window=1M,block=32K,lanes=6,skip=7,even=drop",
    "window=1M,block=8K,mix=0:3+1:1,count=5000,skip=999,even=pad",
};

START_TEST(ranks_share_no_block_and_each_stays_within_its_part_of_the_window)
{
    build_sets();
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        for (unsigned world = 1; world <= 6; world += 5) {
            AUTO(u64_map_release) struct u64_map readers = {0};
            for (unsigned rank = 0; rank < world; rank++) {
                AUTO(order_free) struct order *order = open_order(settings[i], rank, world);
                uint64_t most = read_rank(order, rank, &readers);
                ck_assert_uint_le(order_window_bytes(order), WINDOW / world);
                ck_assert_uint_le(most, order_window_bytes(order));
                ck_assert_uint_gt(most, WINDOW / world / 5);
            }
        }
    }
}

START_TEST(uses_are_counted_for_a_world_that_does_not_divide_the_lanes)
{
    build_sets();
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        AUTO(u64_map_release) struct u64_map readers = {0};
        AUTO(order_free) struct order *order = open_order(settings[i], 4, 5);
        ck_assert_uint_le(read_rank(order, 4, &readers), order_window_bytes(order));
    }
}

START_TEST(uses_are_counted_where_tracks_share_a_stripe)
{
    build_sets();
    AUTO(u64_map_release) struct u64_map readers = {0};
    AUTO(order_free) struct order *order = open_order("window=1G,block=3K,lanes=1,skip=99", 1, 3);
    struct window_order shape = window_order_of(sets[0], 1 << 30, 3 * KIB, 1);
    ck_assert(shape.tracks > 1 && shape.block_samples > 1);
    read_rank(order, 1, &readers);
}

TEST_CASE(order, ranks_share_no_block_and_each_stays_within_its_part_of_the_window,
          uses_are_counted_for_a_world_that_does_not_divide_the_lanes,
          uses_are_counted_where_tracks_share_a_stripe)
