#include "../support.h"

#include <stdio.h>

#include "base/buffer.h"
#include "base/file.h"
#include "index/node.h"

static struct builder *builder;
static struct index *built;
static uint32_t current_object;

static void start_archive(const char *name)
{
    if (!builder)
        assert_ok(builder_create(".", &builder, &failure));
    assert_ok(builder_add_object(builder, slice_of(name), NULL,
                                 (struct index_object){.size = UINT32_MAX}, &current_object,
                                 &failure));
}

static void add(const char *path, mode_t mode, uint64_t size, const char *link)
{
    struct index_entry entry = {
        .path = slice_of(path),
        .mode = mode,
        .size = size,
        .origin = current_object,
        .object = current_object,
        .link = slice_of(link),
    };
    assert_ok(builder_add(builder, &entry, &failure));
}

static void add_file(const char *path, uint64_t size)
{
    add(path, S_IFREG | 0644, size, "");
}

static void finish(void)
{
    assert_ok(builder_seal(builder, 0, &failure));
    AUTO(close) int fd = file_open_scratch(".");
    assert_ok(builder_write(builder, fd, "index", &failure));
    assert_ok(index_open(fd, "index", &built, &failure));
}

static const struct index_node *node_at(const char *path)
{
    uint32_t number = index_find(built, slice_of(path));
    ck_assert_msg(number != INDEX_NONE, "%s is missing", path);
    return index_node(built, number);
}

START_TEST(nodes_lie_in_byte_order_with_directories_implied)
{
    start_archive("a.tar");
    add_file("a0", 1);
    add_file("a/b/c", 1);
    add_file("a.b", 1);
    finish();
    AUTO(buffer_release) struct buffer order = {0};
    for (uint32_t i = 0; i < index_node_count(built); i++) {
        struct slice path = index_path(built, index_node(built, i));
        assert_ok(buffer_append(&order, path.data, path.size));
        assert_ok(buffer_append(&order, " ", 1));
    }
    assert_text(buffer_slice(&order), " a.b a a/b a/b/c a0 ");
    ck_assert_uint_eq(node_at("a")->end, index_find(built, slice_of("a0")));
    ck_assert_uint_eq(node_at("a")->link_count, 3);
    ck_assert_uint_eq(index_find(built, slice_of("a/")), INDEX_NONE);
}

START_TEST(hard_links_keep_what_their_target_was)
{
    start_archive("a.tar");
    add_file("target", 1);
    add("first", 0, 0, "target");
    add("chained", 0, 0, "first");
    add_file("target", 2);
    add("target", 0, 0, "target");
    add("late", 0, 0, "target");
    add("dangling", 0, 0, "nothing");
    finish();
    ck_assert_uint_eq(node_at("first")->size, 1);
    ck_assert_uint_eq(node_at("chained")->inode, node_at("first")->inode);
    ck_assert_uint_eq(index_node(built, node_at("chained")->inode)->link_count, 2);
    ck_assert_uint_eq(node_at("late")->size, 2);
    ck_assert_uint_eq(node_at("late")->inode, node_at("target")->inode);
    ck_assert_uint_eq(index_find(built, slice_of("dangling")), INDEX_NONE);
}

START_TEST(a_file_replaces_only_an_empty_directory)
{
    start_archive("a.tar");
    add("empty", S_IFDIR | 0755, 0, "");
    add_file("empty", 1);
    add_file("full/x", 1);
    add_file("full.between", 1);
    add_file("full", 1);
    finish();
    ck_assert(S_ISREG(node_at("empty")->mode));
    ck_assert(S_ISDIR(node_at("full")->mode));
    ck_assert_uint_eq(node_at("")->link_count, 3);
    ck_assert_uint_eq(index_header(built)->file_count, 3);
}

START_TEST(one_name_in_two_archives_names_both)
{
    start_archive("a.tar");
    add_file("x", 1);
    start_archive("b.tar");
    add_file("x", 1);
    ck_assert_int_eq(builder_seal(builder, 0, &failure), -EEXIST);
    assert_mentions("x: in both a.tar and b.tar");
}

START_TEST(paths_are_found_on_both_sides_of_a_segment_boundary)
{
    enum {
        NAME_SIZE = 3000,
        COUNT = INDEX_SEGMENT_BYTES / NAME_SIZE + 100
    };
    char name[NAME_SIZE + 1];
    start_archive("a.tar");
    for (unsigned i = 0; i < COUNT; i++) {
        snprintf(name, sizeof(name), "%0*u", NAME_SIZE, i);
        add_file(name, i);
    }
    finish();
    for (unsigned i = 0; i < COUNT; i++) {
        snprintf(name, sizeof(name), "%0*u", NAME_SIZE, i);
        ck_assert_uint_eq(node_at(name)->size, i);
    }
}

START_TEST(a_path_with_an_empty_name_is_refused)
{
    const char *paths[] = {"a/", "/a", "a//b"};
    start_archive("a.tar");
    for (size_t i = 0; i < sizeof(paths) / sizeof(*paths); i++) {
        struct index_entry link = {.path = slice_of(paths[i]), .link = slice_of("b")};
        ck_assert_int_eq(builder_add(builder, &link, &failure), -EBADMSG);
        assert_mentions("empty name");
    }
}

static int resolve(const char *path)
{
    uint32_t number;
    TRY(index_resolve(built, &(struct index_resolver){0}, slice_of(path), &number, &failure));
    return (int)index_stat(built, index_node(built, number)).st_size;
}

START_TEST(paths_resolve_through_links_and_dots_with_the_index_alone)
{
    start_archive("a.tar");
    add_file("a/b/c", 7);
    add_file("a/d", 8);
    add("relative", S_IFLNK | 0777, 3, "a/b");
    add("a/absolute", S_IFLNK | 0777, 9, "/relative");
    add("loop", S_IFLNK | 0777, 4, "loop");
    finish();
    ck_assert_int_eq(resolve("./a//absolute/c"), 7);
    ck_assert_int_eq(resolve("relative/../d"), 8);
    ck_assert_int_eq(resolve("../a/d"), -ENOENT);
    ck_assert_int_eq(resolve("a/d/../d"), -ENOENT);
    ck_assert_int_eq(resolve("loop"), -ELOOP);
    index_close(built);
    builder_free(builder);
}

TEST_CASE(builder, paths_resolve_through_links_and_dots_with_the_index_alone,
          nodes_lie_in_byte_order_with_directories_implied, hard_links_keep_what_their_target_was,
          a_file_replaces_only_an_empty_directory, one_name_in_two_archives_names_both,
          paths_are_found_on_both_sides_of_a_segment_boundary, a_path_with_an_empty_name_is_refused)
