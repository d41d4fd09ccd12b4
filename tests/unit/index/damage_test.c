#include "../support.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/hash.h"
#include "index/parts_format.h"

static struct index_node nodes[2];
static struct index_slot slots[3];
static struct index_object objects[1];
static const char *object_path = "x";

/* A root and one file, written without the builder so that any field can be wrong. */
static void describe_sound_index(void)
{
    nodes[0] = (struct index_node){.mode = S_IFDIR, .end = 2};
    nodes[1] = (struct index_node){.mode = S_IFREG, .size = 10, .path_size = 1, .inode = 1};
    objects[0] = (struct index_object){.size = 10};
    memset(slots, 0, sizeof(slots));
}

static const struct index_blob *samples;

static void write_index(void)
{
    struct index_header header = {
        .array_sizes = {sizeof(nodes), 1, sizeof(slots), sizeof(objects), strlen(object_path) + 1}};
    const char *arrays[INDEX_ARRAY_COUNT] = {(char *)nodes, "x", (char *)slots, (char *)objects,
                                             object_path};
    AUTO(close) int fd = file_create(AT_FDCWD, "index", 0600);
    assert_ok(index_file_write(fd, "index", &header, arrays, samples, NULL, &failure));
}

static int try_to_open(void)
{
    AUTO(index_close) struct index *index = NULL;
    AUTO(close) int fd = open("index", O_RDONLY);
    return index_open(fd, "index", &index, &failure);
}

static void assert_refused(void)
{
    write_index();
    ck_assert_int_eq(try_to_open(), -EBADMSG);
    describe_sound_index();
}

START_TEST(records_that_point_outside_are_refused_despite_a_good_checksum)
{
    describe_sound_index();
    write_index();
    assert_ok(try_to_open());
    nodes[0].end = 3;
    assert_refused();
    nodes[1].path_offset = 1;
    assert_refused();
    nodes[1].offset = 1;
    assert_refused();
    nodes[1].object = 1;
    assert_refused();
    nodes[1].layout = INDEX_SPARSE;
    assert_refused();
    slots[0].node_plus_one = 3;
    assert_refused();
    slots[0].node_plus_one = slots[1].node_plus_one = slots[2].node_plus_one = 1;
    assert_refused();
}

START_TEST(tables_of_samples_that_point_elsewhere_are_refused)
{
    struct tables {
        struct index_sample_mark mark;
        struct index_sample_layout layout;
        struct index_sample_shard shard;
        uint64_t bytes_before[2];
        uint32_t file;
    };
    const struct tables sound = {{0, {2}}, {1, 1, 1, 0}, {1, 1, 1, 0}, {0, 1024}, 1};
    struct tables forged[] = {sound, sound, sound, sound, sound, sound, sound, sound};
    forged[1].mark.words[0] = 1;
    forged[2].mark.words[6] = 1;
    forged[3].mark.samples_before = 1;
    forged[4].layout.shard_count = 2;
    forged[5].shard.end = 2;
    forged[6].shard.highest_file = 2;
    forged[7].file = 0;
    size_t layout_size = offsetof(struct tables, file) + sizeof(sound.file) - sizeof(sound.mark);
    describe_sound_index();
    for (size_t i = 0; i < sizeof(forged) / sizeof(*forged); i++) {
        struct index_blob blobs[] = {{.flat = (char *)&forged[i].mark, .size = sizeof(sound.mark)},
                                     {.flat = (char *)&forged[i].layout, .size = layout_size}};
        samples = blobs;
        write_index();
        ck_assert_int_eq(try_to_open(), i == 0 ? 0 : -EBADMSG);
    }
    samples = NULL;
}

START_TEST(a_file_that_poses_as_a_zip_member_is_refused)
{
    describe_sound_index();
    objects[0].flags = INDEX_OBJECT_MEMBER;
    assert_refused();
}

START_TEST(an_object_outside_the_source_is_refused)
{
    const char *outside[] = {"..", "../x", "a/../../x", "a//..", "/x"};
    describe_sound_index();
    for (size_t i = 0; i < sizeof(outside) / sizeof(*outside); i++) {
        object_path = outside[i];
        assert_refused();
        assert_mentions("outside its source");
    }
    object_path = "..a/.../b..";
    write_index();
    assert_ok(try_to_open());
}

static struct buffer sound_file(void)
{
    struct buffer file = {0};
    describe_sound_index();
    write_index();
    AUTO(close) int fd = open("index", O_RDONLY);
    assert_ok(file_read_all(fd, &file, SIZE_MAX));
    return file;
}

START_TEST(any_flipped_bit_or_cut_is_noticed)
{
    AUTO(buffer_release) struct buffer file = sound_file();
    for (int round = 0; round < 100; round++) {
        uint32_t position = random_below((uint32_t)(file.size - sizeof(struct index_trailer)));
        write_file("index", file.data, position);
        ck_assert_int_eq(try_to_open(), -EBADMSG);
        file.data[position] ^= 1;
        write_file("index", file.data, file.size);
        ck_assert_int_eq(try_to_open(), -EBADMSG);
        file.data[position] ^= 1;
    }
}

/* Each page's start and end hold all that LMDB follows. */
START_TEST(forged_pages_are_refused_or_harmless)
{
    AUTO(buffer_release) struct buffer file = sound_file();
    struct index_trailer *trailer = (struct index_trailer *)(file.data + file.size) - 1;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t refusals = 0;
    for (size_t position = 0; position < trailer->database_size; position++) {
        if (position % page >= 152 && page - position % page > 152)
            continue;
        char kept = file.data[position];
        file.data[position] = (char)(kept ? 0 : 0xf0);
        trailer->digest = hash_chain(0, file.data, trailer->database_size);
        write_file("index", file.data, file.size);
        refusals += try_to_open() < 0 && strstr(failure.message, "its pages");
        file.data[position] = kept;
    }
    ck_assert_uint_gt(refusals, 0);
}

START_TEST(a_newer_format_is_told_apart_from_damage)
{
    AUTO(buffer_release) struct buffer file = sound_file();
    ((struct index_trailer *)(file.data + file.size))[-1].format_version = PARTS_FORMAT_VERSION + 1;
    write_file("index", file.data, file.size);
    ck_assert_int_eq(try_to_open(), -ENOTSUP);
    assert_mentions("newer");
}

TEST_CASE(damage, tables_of_samples_that_point_elsewhere_are_refused,
          an_object_outside_the_source_is_refused,
          records_that_point_outside_are_refused_despite_a_good_checksum,
          a_file_that_poses_as_a_zip_member_is_refused, any_flipped_bit_or_cut_is_noticed,
          forged_pages_are_refused_or_harmless, a_newer_format_is_told_apart_from_damage)
