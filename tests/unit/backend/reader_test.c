#include "../support.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>

#include "backend/page_cache_trial.h"
#include "base/number.h"
#include "io/fd_cache.h"
#include "io/file_signature.h"
#include "io/sigbus.h"
#include "io/uring.h"

enum {
    SHARD_SIZE = 1 << 20,
    RANGE_COUNT = 200,
    LARGEST_RANGE = 9000,
};

static char shard[SHARD_SIZE];
static char received[RANGE_COUNT][LARGEST_RANGE];
static struct object only_object = {.path = "shard", .size = SHARD_SIZE};
static struct source *source;

static struct object find_object(const void *context, uint32_t number)
{
    (void)context;
    (void)number;
    return only_object;
}

static struct object_catalog make_shard(void)
{
    struct stat status;
    fill_randomly(shard, sizeof(shard));
    write_file("shard", shard, sizeof(shard));
    ck_assert_int_eq(stat("shard", &status), 0);
    only_object.stamp = signature_stamp(&status);
    assert_ok(source_open(".", NULL, NULL, &source, &failure));
    only_object.source = source;
    return (struct object_catalog){.find = find_object, .count = 1};
}

/* The ranges crowd one file, so they touch, overlap and leave small gaps. */
static void check_cold_reads(const struct ring_operations *ring)
{
    make_shard();
    struct read_engine engine = {.guard = sigbus_run, .ring = ring};
    int fd = open("shard", O_RDONLY);
    struct file_read reads[RANGE_COUNT];
    for (size_t i = 0; i < RANGE_COUNT; i++) {
        reads[i] = (struct file_read){
            .fd = fd,
            .offset = random_below(SHARD_SIZE - LARGEST_RANGE),
            .destination = i < RANGE_COUNT / 2 ? received[i] : NULL,
            .size = 1 + random_below(LARGEST_RANGE),
        };
    }
    reads[1].offset = SHARD_SIZE - reads[1].size + 1;
    cold_detector_note_miss(&engine.cold, 1);
    file_read_advise(&engine, reads, RANGE_COUNT);
    file_read_group(&engine, reads, RANGE_COUNT / 2);
    for (size_t i = 0; i < RANGE_COUNT / 2; i++) {
        ck_assert_int_eq(reads[i].result, i == 1 ? -ENODATA : 0);
        if (reads[i].result == 0)
            ck_assert_mem_eq(received[i], shard + reads[i].offset, reads[i].size);
    }
}

START_TEST(cold_reads_land_in_their_own_buffers_through_the_ring)
{
    check_cold_reads(&uring_operations);
}

START_TEST(cold_reads_land_in_their_own_buffers_through_pread)
{
    check_cold_reads(NULL);
}

static int open_shard(const void *path, struct open_file *file)
{
    file->size = SHARD_SIZE;
    file->fd = open(path, O_RDONLY);
    return file->fd < 0 ? -errno : 0;
}

START_TEST(a_mapped_shard_that_is_cut_stops_the_copy_and_not_the_process)
{
    struct fd_pool pool;
    struct fd_cache files = {.pool = &pool, .capacity = 1};
    struct open_file *file;
    make_shard();
    fd_pool_init(&pool, INT64_MAX);
    assert_ok(fd_cache_acquire(&files, 0, true, open_shard, "shard", &file));
    for (int reads = 0; !fd_cache_mapping(file); reads++)
        ck_assert_int_lt(reads, 100);

    ck_assert_int_eq(truncate("shard", 0), 0);
    struct read_engine engine = {.guard = sigbus_run};
    struct file_read read = {file->fd,       LARGEST_RANGE,
                             SHARD_SIZE / 2, fd_cache_mapping(file) + SHARD_SIZE / 2,
                             received[0],    0};
    file_read_group(&engine, &read, 1);
    ck_assert_int_eq(read.result, -ENODATA);
    fd_cache_release(file, true);
    fd_cache_end(&files);
}

START_TEST(a_rewrite_that_keeps_size_and_time_is_still_stale)
{
    struct reader *reader;
    struct object_catalog catalog = make_shard();
    assert_ok(local_reader_create(catalog, IO_ENGINE_AUTO, false, &reader));
    struct read_range range = {.size = 100, .destination = received[0]};
    assert_ok(reader_read(reader, &range, 1, &failure));

    struct stat before;
    ck_assert_int_eq(stat("shard", &before), 0);
    usleep(20000); /* file times move a tick at a time */
    write_file("shard", shard, sizeof(shard));
    ck_assert_int_eq(
        utimensat(AT_FDCWD, "shard", (struct timespec[]){before.st_atim, before.st_mtim}, 0), 0);
    ck_assert_int_eq(reader_read(reader, &range, 1, &failure), -ESTALE);
    assert_mentions("shard: changed");
    reader->operations->free(reader);
}

/* The bytes in the ticket's buffer are no longer the file's, and the file is a copy that passes. */
START_TEST(what_was_read_ahead_of_one_copy_is_not_given_for_another)
{
    struct reader *reader;
    struct object_catalog catalog = make_shard();
    AUTO(close) int fd = open("shard", O_RDONLY);
    assert_ok(signature_fingerprint(fd, SHARD_SIZE, &only_object.fingerprint));
    only_object.allows_copy = only_object.is_checked = true;
    assert_ok(local_reader_create(catalog, IO_ENGINE_ODIRECT, false, &reader));
    struct read_range range = {.size = 100, .offset = 5000, .is_planned = true};
    struct read_ticket *ticket;
    assert_ok(reader_submit(reader, &range, 1, &ticket, &failure));

    shard[range.offset] ^= 1; /* between the fingerprint's pieces */
    write_file("copy", shard, sizeof(shard));
    ck_assert_int_eq(rename("copy", "shard"), 0);
    range = (struct read_range){.size = 100, .offset = 5000, .destination = received[0]};
    assert_ok(reader_read(reader, &range, 1, &failure));
    ck_assert_mem_eq(received[0], shard + range.offset, range.size);
    read_ticket_cancel(ticket);
    reader->operations->free(reader);
}

static void read_from_disk(struct page_cache_trial *trial, bool is_cached)
{
    AUTO(close) int fd = open("shard", O_RDONLY);
    ck_assert_int_eq(fdatasync(fd), 0);
    if (!is_cached)
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    ck_assert_int_eq(pread(fd, shard, SHARD_SIZE, 0), SHARD_SIZE);
    page_cache_trial_note_read(trial, SHARD_SIZE);
}

START_TEST(page_cache_is_given_up_only_for_a_large_dataset_that_misses_and_not_for_good)
{
    struct object_catalog catalog = make_shard();
    struct statfs system;
    if (statfs(".", &system) == 0 && system.f_type == TMPFS_MAGIC)
        return;
    only_object.is_file = true;
    struct page_cache_trial trial;
    page_cache_trial_start(&trial, catalog, SHARD_SIZE);
    read_from_disk(&trial, false);
    ck_assert(!trial.has_failed);

    only_object.size = (uint64_t)5 * SHARD_SIZE;
    read_from_disk(&trial, true);
    ck_assert(!trial.has_failed);
    for (int i = 0; i < 16; i++) {
        read_from_disk(&trial, false);
        ck_assert(trial.has_failed);
    }
    read_from_disk(&trial, false);
    ck_assert(!trial.has_failed);
}

TEST_CASE(reader, what_was_read_ahead_of_one_copy_is_not_given_for_another,
          page_cache_is_given_up_only_for_a_large_dataset_that_misses_and_not_for_good,
          cold_reads_land_in_their_own_buffers_through_the_ring,
          cold_reads_land_in_their_own_buffers_through_pread,
          a_mapped_shard_that_is_cut_stops_the_copy_and_not_the_process,
          a_rewrite_that_keeps_size_and_time_is_still_stale)
