/* What read-ahead and prefetching ask of a reader, which here only takes notes. */
#include "../support.h"

#include <stdio.h>

#include "base/cancel.h"
#include "batch/prefetcher.h"
#include "batch/readahead.h"
#include "catalog/versions.h"
#include "epoch/epoch.h"

#define BIG (64 * MIB)
#define STEP (128 * KIB)

enum {
    FILES = 2000,
    READAHEAD_FACTOR = 2,
};

static struct source_set *source_set;
static struct dataset *dataset;
static struct request_ctx ctx;
static struct reader *volatile real_reader; /* so that it does not count as leaked */
static char data[STEP];

static struct {
    struct read_range last_read;
    size_t hints;
    size_t hinting_calls;
    size_t unhinted_reads;
    bool was_hinted[FILES + 1];
    atomic_bool is_held;
    atomic_bool is_full;
    atomic_uint refusals;
    char groups[16]; /* prefetched: B for the big file, and s for small ones */
} notes;

static int note_submit(struct reader *reader, const struct read_range *ranges, size_t count,
                       struct read_ticket **ticket, struct error *error)
{
    static struct read_ticket only;
    only.reader = reader;
    *ticket = &only;
    (void)error;
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        if (range->destination) {
            notes.last_read = *range;
            notes.unhinted_reads += !notes.was_hinted[range->object];
        } else {
            ck_assert(!notes.was_hinted[range->object]);
            notes.was_hinted[range->object] = true;
            notes.hints++;
        }
    }
    notes.hinting_calls += !ranges[count - 1].destination;
    return 0;
}

static int do_not_wait(struct read_ticket *read, struct error *error)
{
    (void)read;
    (void)error;
    return 0;
}

static void do_not_cancel(struct read_ticket *read)
{
    (void)read;
}

static int note_prefetch(struct reader *reader, const struct read_range *ranges, size_t count,
                         struct error *error)
{
    (void)reader;
    (void)count;
    while (notes.is_held && !cancel_is_requested())
        usleep(1000);
    if (notes.is_full) {
        notes.refusals++;
        return error_set(error, -ENOSPC, "full");
    }
    notes.groups[strlen(notes.groups)] = ranges[0].size > 1 ? 'B' : 's';
    return 0;
}

static bool always(struct reader *reader)
{
    (void)reader;
    return true;
}

static void open_dataset(void)
{
    static const struct reader_operations operations = {.submit = note_submit,
                                                        .wait = do_not_wait,
                                                        .cancel = do_not_cancel,
                                                        .prefetch = note_prefetch,
                                                        .is_cold = always};
    static struct reader reader = {&operations, .readahead_factor = READAHEAD_FACTOR};
    ck_assert_int_eq(mkdir("data", 0755) | mkdir("data/d", 0755), 0);
    for (int i = 0; i < FILES; i++) {
        char path[32];
        snprintf(path, sizeof(path), "data/d/%04d", i);
        write_file(path, "x", 1);
    }
    write_file("data/big", "x", 1);
    ck_assert_int_eq(truncate("data/big", BIG), 0);
    struct version version;
    struct source_set_options options = {.index_directory = "index"};
    assert_ok(source_set_open("data", &options, &source_set, &failure));
    assert_ok(versions_open(source_set, true, &version, &failure));
    assert_ok(dataset_create(source_set, 0, version, DATASET_SERVE, &dataset, &failure));
    assert_ok(error_log_create(&ctx.error_log));
    real_reader = dataset->reader;
    dataset->reader = &reader;
}

static uint32_t node_of(const char *path)
{
    return index_find(dataset->index, slice_of(path));
}

static struct readahead *open_readahead(void)
{
    struct readahead *readahead;
    open_dataset();
    assert_ok(readahead_create(dataset, &readahead));
    return readahead;
}

static struct read_range read_at(struct readahead *readahead, uint32_t node, uint64_t offset)
{
    assert_ok(
        readahead_read(readahead, &(struct tree_read){node, 1, data, STEP, offset}, &failure));
    return notes.last_read;
}

START_TEST(only_a_sequential_reader_of_a_large_file_is_read_ahead)
{
    struct readahead *readahead = open_readahead();
    uint32_t ahead = 0;
    for (uint64_t offset = 0; offset < 8 * MIB; offset += STEP) {
        struct read_range range = read_at(readahead, node_of("big"), offset);
        ck_assert_uint_eq(range.wanted.after, BIG - offset - STEP);
        ck_assert(range.ahead >= ahead && range.ahead <= 4 * offset);
        ahead = range.ahead;
        range = read_at(readahead, node_of("big"), BIG - 4 * offset - STEP);
        ck_assert_uint_eq(range.ahead | range.wanted.before | range.wanted.after, 0);
    }
    ck_assert_uint_eq(ahead, READAHEAD_FACTOR * 4 * MIB);
    readahead_free(readahead);
}

START_TEST(a_scan_in_directory_order_is_hinted_in_bulk)
{
    struct readahead *readahead = open_readahead();
    for (uint32_t i = 0; i < FILES; i++) {
        read_at(readahead, node_of("d/0000") + i, 0);
        ck_assert_uint_le(notes.hints, i + MIN(2 * i, READAHEAD_FACTOR * 256));
    }
    ck_assert_uint_eq(notes.unhinted_reads, 4);
    ck_assert_uint_le(notes.hinting_calls, 20);
    readahead_free(readahead);
}

START_TEST(a_shuffled_reader_gets_no_hints)
{
    struct readahead *readahead = open_readahead();
    for (int i = 0; i < 10 * FILES; i++)
        read_at(readahead, node_of("d/0000") + random_below(FILES), 0);
    ck_assert_uint_eq(notes.hints, 0);
    readahead_free(readahead);
}

START_TEST(an_epochs_reader_finds_its_next_shard_on_the_way)
{
    open_dataset();
    struct epoch_spec spec;
    struct epoch *epoch;
    assert_ok(epoch_spec_parse(slice_of("seed=0,size=50,dir=d"), &spec, &failure));
    assert_ok(epoch_create(&spec, &(struct sample_filter){.dataset = dataset},
                           (struct sample_set_finder){0}, &ctx, &epoch, &failure));
    for (uint32_t number = 2; number < epoch_shard_count(epoch); number += 4) {
        struct epoch_shard *shard;
        assert_ok(epoch_shard_open(epoch, number, 1, &ctx, &shard, &failure));
        assert_ok(epoch_shard_read(shard, data, STEP, 0, &ctx));
        epoch_shard_close(shard);
    }
    ck_assert_uint_eq(notes.unhinted_reads, 2 * 50);
    ck_assert_uint_eq(notes.hints, 8 * 50);
    epoch_free(epoch);
}

static struct prefetcher *prefetcher;
static struct prefetch_ticket *ticket;

static void start_prefetcher(void)
{
    open_dataset();
    assert_ok(prefetcher_start(&prefetcher));
    assert_ok(prefetch_ticket_create(prefetcher, &ticket));
}

static int queue(const char *text)
{
    AUTO(manifest_release) struct manifest manifest = {0};
    struct prefetch_list *list;
    assert_ok(manifest_parse(slice_of(text), &manifest, &failure));
    assert_ok(prefetch_list_from_manifest(dataset, &manifest, &ctx, &list, &failure));
    return prefetch_ticket_queue(ticket, list, &ctx, &failure);
}

static void stop_prefetcher(void)
{
    prefetch_ticket_drop(ticket);
    prefetcher_stop(prefetcher);
}

START_TEST(a_huge_prefetch_takes_turns_with_a_later_one)
{
    start_prefetcher();
    notes.is_held = true;
    assert_ok(queue("big") | queue("d"));
    notes.is_held = false;
    assert_ok(prefetch_ticket_wait(ticket, &failure));
    ck_assert_str_eq(notes.groups, "BsBsBB");
    stop_prefetcher();
}

START_TEST(a_full_cache_stalls_a_prefetch_in_its_place_but_fails_a_wait)
{
    start_prefetcher();
    notes.is_full = true;
    assert_ok(queue("big\t0\t2") | queue("d/0001") | queue("big\t0\t2") | queue("d/0002"));
    while (notes.refusals < 8)
        usleep(1000);
    notes.is_full = false;
    assert_ok(prefetch_ticket_wait(ticket, &failure));
    ck_assert_str_eq(notes.groups, "BsBs");

    notes.is_full = true;
    assert_ok(queue("."));
    ck_assert_int_eq(prefetch_ticket_wait(ticket, &failure), -ENOSPC);
    assert_mentions("cache_size");
    stop_prefetcher();
}

START_TEST(the_prefetch_queue_is_bounded_and_stops_while_the_store_hangs)
{
    start_prefetcher();
    notes.is_held = true;
    for (int i = 0; i < 4096; i++)
        assert_ok(queue("d"));
    ck_assert_int_eq(queue("d"), -EAGAIN);
    stop_prefetcher();
}

TEST_CASE(fetching, only_a_sequential_reader_of_a_large_file_is_read_ahead,
          a_scan_in_directory_order_is_hinted_in_bulk, a_shuffled_reader_gets_no_hints,
          an_epochs_reader_finds_its_next_shard_on_the_way,
          a_huge_prefetch_takes_turns_with_a_later_one,
          a_full_cache_stalls_a_prefetch_in_its_place_but_fails_a_wait,
          the_prefetch_queue_is_bounded_and_stops_while_the_store_hangs)
