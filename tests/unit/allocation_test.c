/* Fails each allocation of the main path in turn: indexing, opening, planning and reading. It is a
 * program of its own, since the linker sends all of batchfs's allocations here. Those inside shared
 * libraries are not reached. AddressSanitizer reports any leak when a test's process ends. */
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/file.h"
#include "batch/plan_read.h"
#include "catalog/versions.h"
#include "support.h"

enum {
    SAMPLE_SIZE = 3000,
    SAMPLE_COUNT = 4,
    TABLE_SIZE = 8 + 8 * SAMPLE_COUNT, /* of a raw stream */
    STREAM_SIZE = TABLE_SIZE + SAMPLE_COUNT * SAMPLE_SIZE,
};

static const char manifest_text[] = "#format=raw\nloose\na.tar/a\nb.tar.gz/b\nc.zip/c\n";
static char samples[SAMPLE_COUNT][SAMPLE_SIZE];

/* The allocation that takes this from 1 to 0 fails. */
static atomic_long countdown;

static bool fails_now(void)
{
    if (atomic_fetch_sub(&countdown, 1) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, on_failure, parameters, arguments)                                        \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails_now() ? (on_failure) : __real_##name arguments;                               \
    }

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(char *, strndup, NULL, (const char *text, size_t size), (text, size))
WRAP(char *, realpath, NULL, (const char *path, char *resolved), (path, resolved))
WRAP(int, vasprintf, -1, (char **text, const char *format, va_list list), (text, format, list))
WRAP(void *, mmap64, MAP_FAILED, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset))
/* clang-format on */

int __wrap_asprintf(char **text, const char *format, ...);
int __wrap_asprintf(char **text, const char *format, ...)
{
    va_list list;
    va_start(list, format);
    int result = __wrap_vasprintf(text, format, list);
    va_end(list);
    return result;
}

static void make_source(void)
{
    static const char *const names[SAMPLE_COUNT] = {"loose", "a", "b", "c"};
    for (size_t i = 0; i < SAMPLE_COUNT; i++) {
        /* Half of each is zeroes, so that zip compresses it. */
        fill_randomly(samples[i], SAMPLE_SIZE / 2);
        write_file(names[i], samples[i], SAMPLE_SIZE);
    }
    char script[] = "mkdir data && mv loose data && tar cf data/a.tar a && "
                    "tar czf data/b.tar.gz b && zip -q data/c.zip c";
    pid_t child;
    int status;
    char *words[] = {"sh", "-c", script, NULL};
    ck_assert_int_eq(posix_spawnp(&child, words[0], NULL, NULL, words, environ), 0);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

static int read_stream(struct dataset *dataset, char *stream)
{
    static struct request_ctx ctx;
    AUTO(manifest_release) struct manifest manifest = {0};
    AUTO(plan_unref) struct plan *plan = NULL;
    TRY(manifest_parse(slice_of(manifest_text), &manifest, &failure));
    TRY(plan_build(dataset, &manifest, &ctx, &plan, &failure));
    return (int)plan_read(plan, stream, STREAM_SIZE, 0, NULL, &failure);
}

/* Returns the stream's size, or a negative errno. */
static int run_main_path(const struct source_set_options *options, char *stream)
{
    AUTO(source_set_close) struct source_set *source_set = NULL;
    AUTO(dataset_unref) struct dataset *dataset = NULL;
    struct version version;
    TRY(source_set_open("data", options, &source_set, &failure));
    TRY(source_set_expect_serving(source_set, &failure));
    TRY(versions_update(source_set, (struct update){.checksums = CHECKSUMS_ON}, &version,
                        &failure));
    TRY(dataset_create(source_set, 0, version, DATASET_SERVE, &dataset, &failure));
    return read_stream(dataset, stream);
}

/* With `failing` 0 no allocation fails. Returns whether one did. */
static bool check_run(const struct source_set_options *options, long failing)
{
    char stream[STREAM_SIZE] = {0};
    failure.message[0] = '\0';
    countdown = failing;
    int result = run_main_path(options, stream);
    bool has_failed = atomic_exchange(&countdown, 0) <= 0 && failing > 0;
    if (result < 0 && has_failed) {
        ck_assert_msg(strstr(failure.message, "memory"), "allocation %ld gave %s: \"%s\"", failing,
                      strerror(-result), failure.message);
        return true;
    }
    ck_assert_msg(result == STREAM_SIZE, "allocation %ld gave %d: %s", failing, result,
                  failure.message);
    ck_assert_msg(memcmp(stream + TABLE_SIZE, samples, sizeof(samples)) == 0,
                  "allocation %ld gave wrong bytes", failing);
    return has_failed;
}

/* After each failure, a run with enough memory shows that nothing wrong was stored. */
static void fail_each_allocation(const struct source_set_options *options)
{
    make_source();
    /* Many runs log how they went on. The sanitizers write to the descriptor, and are still seen.
     */
    stderr = fopen("log", "w");
    long failing = 1;
    for (; check_run(options, failing); failing++) {
        check_run(options, 0);
        ck_assert_int_eq(file_remove_tree("state"), 0);
    }
    ck_assert_int_gt(failing, 100);
    printf("failed each of %ld allocations\n", failing - 1);
}

START_TEST(a_local_read_survives_each_failed_allocation)
{
    static const struct source_set_options options = {
        .index_directory = "state/index", .cache_size = 16 << 20, .cache_size_given = true};
    fail_each_allocation(&options);
}

START_TEST(a_read_through_the_cache_survives_each_failed_allocation)
{
    static const struct source_set_options options = {
        .index_directory = "state/index",
        .cache_directory = "state/cache",
        .cache_size = 16 << 20,
        .cache_size_given = true,
        .ram_size = 16 << 20,
        .ram_size_given = true,
    };
    fail_each_allocation(&options);
}

TEST_CASE(allocation, a_local_read_survives_each_failed_allocation,
          a_read_through_the_cache_survives_each_failed_allocation)

int main(void)
{
    Suite *suite = suite_create("batchfs");
    suite_add_tcase(suite, allocation_tests());
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failures = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failures > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
