#include "support.h"

#include <fcntl.h>

#include "base/file.h"

struct error failure;

static char directory[] = "/var/tmp/batchfs-unit.XXXXXX";

static void enter_directory(void)
{
    ck_assert_ptr_nonnull(mkdtemp(directory));
    ck_assert_int_eq(chdir(directory), 0);
}

static void remove_directory(void)
{
    ck_assert_int_eq(file_remove_tree(directory), 0);
}

TCase *make_case(const char *name, const TTest *const *tests)
{
    TCase *group = tcase_create(name);
    tcase_set_timeout(group, 120);
    tcase_add_checked_fixture(group, enter_directory, remove_directory);
    for (; *tests; tests++)
        tcase_add_test(group, *tests);
    return group;
}

void write_file(const char *path, const void *data, size_t size)
{
    AUTO(close) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    ck_assert_int_ge(fd, 0);
    ck_assert_int_eq(file_write_all(fd, data, size), 0);
}

uint32_t random_below(uint32_t bound)
{
    static unsigned short state[3] = {1, 2, 3};
    return (uint32_t)nrand48(state) % bound;
}

void fill_randomly(char *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        data[i] = (char)random_below(256);
}
