#include "../support.h"

#include <fcntl.h>
#include <poll.h>

#include "base/file.h"
#include "catalog/open_versions.h"
#include "catalog/versions.h"

enum {
    IDLE_MS = 20
};

static struct source_set *source_set;
static struct open_versions *versions;

/* Leaves version 2 current, and version 1 only in the index directory. */
static void open_second_version(void)
{
    struct version version;
    struct source_set_options options = {.index_directory = "index"};
    ck_assert_int_eq(mkdir("data", 0755), 0);
    write_file("data/a", "1", 1);
    assert_ok(source_set_open("data", &options, &source_set, &failure));
    assert_ok(versions_open(source_set, true, &version, &failure));
    index_close(version.index);
    write_file("data/b", "2", 1);
    AUTO(dataset_unref) struct dataset *dataset = NULL;
    assert_ok(versions_update(source_set, (struct update){0}, &version, &failure));
    assert_ok(dataset_create(source_set, 0, version, DATASET_SERVE, &dataset, &failure));
    assert_ok(open_versions_create(dataset, (struct open_versions_options){.idle_ms = IDLE_MS},
                                   &versions));
}

static bool is_first_index_mapped(void)
{
    AUTO(buffer_release) struct buffer maps = {0};
    AUTO(close) int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    assert_ok(file_read_all(fd, &maps, SIZE_MAX));
    return memmem(maps.data, maps.size, "/1.index", strlen("/1.index")) != NULL;
}

START_TEST(a_version_is_closed_once_it_has_been_idle_and_not_before)
{
    open_second_version();
    ck_assert(!is_first_index_mapped());
    struct dataset *held, *again;
    assert_ok(open_versions_find(versions, &(struct version_name){.number = 1}, &held, &failure));
    ck_assert(is_first_index_mapped());
    poll(NULL, 0, 3 * IDLE_MS);
    assert_ok(open_versions_find(versions, &(struct version_name){.number = 1}, &again, &failure));
    ck_assert_ptr_eq(held, again);
    dataset_unref(held);
    dataset_unref(again);
    while (is_first_index_mapped())
        poll(NULL, 0, 1);
    open_versions_free(versions);
    source_set_close(source_set);
}

TEST_CASE(open_versions, a_version_is_closed_once_it_has_been_idle_and_not_before)
