#include "../support.h"

#include <stdio.h>

#include "base/number.h"
#include "batch/plan_read.h"
#include "catalog/versions.h"
#include "format/tar_writer.h"

enum {
    SAMPLE_SIZE = 1500
};

static char sample[SAMPLE_SIZE];
static char long_name[200];
static struct source_set *source_set;
static struct dataset *dataset;
static struct request_ctx ctx;

static void open_dataset(void)
{
    fill_randomly(sample, sizeof(sample));
    memset(long_name, 'n', sizeof(long_name) - 1);
    ck_assert_int_eq(mkdir("data", 0755) | mkdir("data/d", 0755) | symlink("d/x", "data/link") |
                         symlink("loop", "data/loop") | symlink("../secret", "data/out"),
                     0);
    write_file("secret", "s", 1);
    write_file("data/d/x", sample, sizeof(sample));
    char path[256];
    snprintf(path, sizeof(path), "data/%s", long_name);
    write_file(path, "long", 4);

    struct version version;
    struct source_set_options options = {.index_directory = "index"};
    assert_ok(source_set_open("data", &options, &source_set, &failure));
    source_set->mountpoints[0] = strdup("/mnt/data");
    assert_ok(versions_open(source_set, true, &version, &failure));
    assert_ok(dataset_create(source_set, 0, version, DATASET_SERVE, &dataset, &failure));
    assert_ok(error_log_create(&ctx.error_log));
}

static struct buffer read_in_steps(const char *manifest, size_t step)
{
    AUTO(plan_unref) struct plan *plan = NULL;
    struct buffer stream = {0};
    AUTO(manifest_release) struct manifest parsed = {0};
    assert_ok(manifest_parse(slice_of(manifest), &parsed, &failure));
    assert_ok(plan_build(dataset, &parsed, &ctx, &plan, &failure));
    memset(buffer_extend(&stream, plan->stream_size), '?', plan->stream_size);
    for (size_t offset = 0; offset < stream.size; offset += step)
        ck_assert_int_eq(plan_read(plan, stream.data + offset, step, offset, NULL, &failure),
                         MIN(step, stream.size - offset));
    return stream;
}

START_TEST(a_raw_stream_is_a_table_of_lengths_and_then_payloads)
{
    open_dataset();
    AUTO(buffer_release)
    struct buffer stream = read_in_steps("#format=raw\n#on-error=continue\n/mnt/data/"
                                         "link\t10\t5\nd\nloop\nout\nd/x\t1501\t0\n d\\x ",
                                         MIB);
    const int64_t lengths[] = {5, -EISDIR, -ELOOP, -ENOENT, -ERANGE, SAMPLE_SIZE};
    ck_assert_uint_eq(stream.size, 8 + sizeof(lengths) + 5 + SAMPLE_SIZE);
    ck_assert_mem_eq(stream.data, "BFS1\6\0\0\0", 8);
    ck_assert_mem_eq(stream.data + 8, lengths, sizeof(lengths));
    ck_assert_mem_eq(stream.data + 8 + sizeof(lengths), sample + 10, 5);
    ck_assert_mem_eq(stream.data + 8 + sizeof(lengths) + 5, sample, SAMPLE_SIZE);
}

START_TEST(a_stream_is_the_same_whatever_the_read_size)
{
    open_dataset();
    for (int raw = 0; raw < 2; raw++) {
        char manifest[512];
        snprintf(manifest, sizeof(manifest), "#format=%s\n#on-error=continue\n%s\n%s\nd/x",
                 raw ? "raw" : "tar", "d/x\t0\t0\nlink\nd/x\t0\t0\nmissing", long_name);
        AUTO(buffer_release) struct buffer whole = read_in_steps(manifest, MIB);
        for (size_t step = 1; step < 2000; step += 1 + step / 3) {
            AUTO(buffer_release) struct buffer pieces = read_in_steps(manifest, step);
            ck_assert(slice_equal(buffer_slice(&pieces), buffer_slice(&whole)));
        }
    }
}

START_TEST(values_too_large_for_ustar_go_in_a_pax_header)
{
    struct tar_member member = {.name = slice_of("x"), .size = (uint64_t)1 << 33, .mtime = -1};
    char frame[TAR_HEADER_CAPACITY];
    tar_header_write(&member, frame);
    ck_assert_uint_eq(tar_header_size(&member), 3 * TAR_BLOCK);
    ck_assert_str_eq(frame + TAR_BLOCK, "19 size=8589934592\n12 mtime=-1\n");
}

TEST_CASE(plan, a_raw_stream_is_a_table_of_lengths_and_then_payloads,
          a_stream_is_the_same_whatever_the_read_size,
          values_too_large_for_ustar_go_in_a_pax_header)
