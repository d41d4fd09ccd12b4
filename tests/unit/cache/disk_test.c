#include "cache/disk.h"

#include "../support.h"
#include "base/clock.h"
#include "base/file.h"

#define CAPACITY (4 * MIB)

enum {
    RECORD_SIZE = 10000,
    TOO_MANY = 800,
    NEARLY_FULL = 390,
};

static struct policy policy;
static struct disk *disk;

static void reopen(uint64_t owner, int64_t capacity)
{
    disk_close(disk);
    policy.now = POLICY_START;
    struct disk_options options = {.directory = ".", .capacity = capacity, .owner = owner};
    assert_ok(disk_open(&options, &policy, IO_ENGINE_AUTO, &disk, &failure));
}

static struct cache_key key_for(uint64_t number)
{
    return cache_key((struct wide_hash){1, 2}, number, RECORD_SIZE);
}

static size_t write_records(uint64_t first, size_t count, uint64_t admit_priority)
{
    size_t written = 0;
    for (uint64_t number = first; number < first + count; number++) {
        char content[RECORD_SIZE];
        memset(content, (int)number, sizeof(content));
        struct disk_record record = {.key = key_for(number),
                                     .content = content,
                                     .admit_priority = admit_priority,
                                     .size = RECORD_SIZE};
        disk_write(disk, &record, 1);
        written += record.is_written;
    }
    return written;
}

static size_t count_held(uint64_t first, size_t count)
{
    size_t held = 0;
    for (uint64_t number = first; number < first + count; number++) {
        char content[RECORD_SIZE];
        struct cache_key key = key_for(number);
        struct disk_read read = {key.slot,
                                 {key.tag, RECORD_SIZE, 0, RECORD_SIZE},
                                 disk_find(disk, key.slot),
                                 content,
                                 false};
        if (read.offset == 0)
            continue;
        disk_read(disk, &read, 1);
        ck_assert(read.is_valid && content[RECORD_SIZE - 1] == (char)number);
        held++;
    }
    return held;
}

START_TEST(fills_then_keeps_across_restarts)
{
    reopen(1, CAPACITY);
    size_t written = write_records(0, TOO_MANY, 0);
    ck_assert(written >= NEARLY_FULL && written < CAPACITY / RECORD_SIZE);
    reopen(1, CAPACITY);
    ck_assert_uint_eq(write_records(TOO_MANY, 100, 0), 0);
    ck_assert_uint_eq(count_held(0, written), written);
}

START_TEST(short_mounts_waste_no_room)
{
    for (uint64_t number = 0; number < 40; number++) {
        reopen(1, CAPACITY);
        write_records(number, 1, 0);
    }
    write_records(40, TOO_MANY, 0);
    ck_assert_uint_eq(count_held(0, NEARLY_FULL), NEARLY_FULL);
}

START_TEST(another_dataset_takes_its_place_for_good)
{
    reopen(1, CAPACITY);
    write_records(0, TOO_MANY, 0);
    reopen(2, CAPACITY);
    write_records(TOO_MANY, TOO_MANY, 0);
    reopen(2, CAPACITY);
    ck_assert_uint_eq(count_held(TOO_MANY, NEARLY_FULL), NEARLY_FULL);
    ck_assert_uint_eq(count_held(0, TOO_MANY), 0);
}

START_TEST(a_claim_displaces_only_what_was_idle_since)
{
    reopen(1, CAPACITY);
    write_records(0, TOO_MANY, 0);
    policy.now = 100;
    count_held(0, 200);
    ck_assert_uint_gt(write_records(TOO_MANY, TOO_MANY, 50), 100);
    ck_assert_uint_eq(count_held(0, 200), 200);
}

START_TEST(a_smaller_size_keeps_what_fits)
{
    reopen(1, CAPACITY);
    write_records(0, TOO_MANY, 0);
    reopen(1, CAPACITY / 2);
    struct stat status;
    ck_assert(stat(CACHE_FILE_NAME, &status) == 0 && (size_t)status.st_size <= CAPACITY / 2);
    ck_assert_uint_gt(count_held(0, TOO_MANY), NEARLY_FULL / 3);
}

START_TEST(live_mounts_of_the_dataset_share_one_wait_for_a_handover)
{
    enum {
        LIVE = 7,
        HANDOVER_MS = 500,
    };
    struct disk_options options = {.directory = ".", .is_default = true, .capacity = CAPACITY};
    struct disk_file files[LIVE + 1];
    for (size_t i = 0; i < LIVE; i++) {
        options.owner++;
        assert_ok(disk_file_open(&options, &files[i], &failure));
    }
    struct cache_lock_owner lock_owner = {.owner = options.owner};
    for (size_t i = 0; i < LIVE; i++)
        assert_ok(
            file_write_at(files[i].fd, &lock_owner, sizeof(lock_owner), CACHE_LOCK_OWNER_OFFSET));

    int64_t started = clock_ms();
    assert_ok(disk_file_open(&options, &files[LIVE], &failure));
    ck_assert_int_lt(clock_ms() - started, (int64_t)LIVE * HANDOVER_MS);
    ck_assert_str_eq(files[LIVE].path, "./" CACHE_FILE_NAME ".8");
    for (size_t i = 0; i <= LIVE; i++)
        disk_file_close(&files[i]);
}

TEST_CASE(disk, fills_then_keeps_across_restarts, short_mounts_waste_no_room,
          another_dataset_takes_its_place_for_good, a_claim_displaces_only_what_was_idle_since,
          a_smaller_size_keeps_what_fits, live_mounts_of_the_dataset_share_one_wait_for_a_handover)
