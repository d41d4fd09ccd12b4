#include "../support.h"

static void assert_confined(const char *untrusted, const char *expected)
{
    struct path path;
    assert_ok(path_join(&path, slice_of("a.tar"), slice_of("")));
    assert_ok(path_append_confined(&path, slice_of(untrusted)));
    ck_assert_str_eq(path.data, expected);
}

START_TEST(untrusted_paths_stay_inside)
{
    assert_confined("./x//y/", "a.tar/x/y");
    assert_confined("/etc/passwd", "a.tar/etc/passwd");
    assert_confined("../../x", "a.tar/x");
    assert_confined("x/../../y/./z/..", "a.tar/y");
    assert_confined("...", "a.tar/...");
}

START_TEST(a_path_may_be_exactly_as_long_as_the_limit)
{
    char name[PATH_LIMIT];
    memset(name, 'n', sizeof(name));
    struct path path;
    assert_ok(path_join(&path, slice_of("d"), (struct slice){name, PATH_LIMIT - 2}));
    ck_assert_uint_eq(path.size, PATH_LIMIT);
    ck_assert_int_eq(path_join(&path, slice_of("d"), (struct slice){name, PATH_LIMIT - 1}),
                     -ENAMETOOLONG);
}

START_TEST(a_directory_comes_off_only_at_a_slash)
{
    struct slice path = slice_of("/mnt/data2/x");
    ck_assert(!path_skip_directory(&path, slice_of("/mnt/data")));
    ck_assert(path_skip_directory(&path, slice_of("/mnt/data2")));
    assert_text(path, "x");
}

TEST_CASE(path, untrusted_paths_stay_inside, a_path_may_be_exactly_as_long_as_the_limit,
          a_directory_comes_off_only_at_a_slash)
