/* The cache's file. An input replaces the headers and directories of a real one, and their checks
 * are then made to fit. Whatever they say, a record that passes must be the one that was stored. */
#include <fcntl.h>

#include "base/file.h"
#include "cache/disk.h"
#include "support.h"

#define FILE_PATH "cache/" CACHE_FILE_NAME

enum {
    SEGMENTS = 2,
    ENTRIES = 4,
    RECORDS = 5,
};

struct outline {
    struct cache_header header;
    struct segment_outline {
        struct cache_segment_header header;
        struct dir_entry entries[ENTRIES];
    } segments[SEGMENTS];
};

static const uint32_t sizes[RECORDS] = {1, CHUNK_CONTENT_SIZE, 5000, CACHE_BLOCK, 100};
static char content[CACHE_BLOCK + RECORDS];
static struct policy policy;
static struct buffer valid_file;

static struct disk *open_disk(void)
{
    struct disk_options options = {.directory = "cache", .capacity = MIB, .owner = 1};
    struct disk *disk = NULL;
    return accepted(disk_open(&options, &policy, IO_ENGINE_PREAD, &disk, &failure)) ? disk : NULL;
}

static struct cache_key key_of(unsigned record)
{
    return cache_key((struct wide_hash){0}, record, sizes[record]);
}

static void write_record(struct disk *disk, unsigned record)
{
    struct disk_record stored = {.key = key_of(record),
                                 .content = content + record,
                                 .size = sizes[record],
                                 .admit_priority = ADMIT_ALWAYS};
    disk_write(disk, &stored, 1);
}

static bool has_record(struct disk *disk, unsigned record)
{
    static char data[CACHE_BLOCK];
    bool is_valid = disk_get(disk, key_of(record), data, sizes[record]) != 0;
    REQUIRE(!is_valid || memcmp(data, content + record, sizes[record]) == 0);
    return is_valid;
}

static uint64_t segment_start(const struct outline *outline, size_t segment)
{
    return CACHE_PAGE + (uint64_t)segment * outline->header.segment_size;
}

static uint64_t directory_start(const struct outline *outline, size_t segment)
{
    return segment_start(outline, segment) + outline->segments[segment].header.size -
           sizeof(outline->segments[segment].entries);
}

static void prepare(void)
{
    for (size_t i = 0; i < sizeof(content); i++)
        content[i] = (char)hash_bytes(&i, sizeof(i));
    MUST(policy_start(&policy));
    struct disk *disk = open_disk();
    REQUIRE(disk);
    for (unsigned record = 0; record < RECORDS; record++) {
        write_record(disk, record);
        REQUIRE(has_record(disk, record));
    }
    disk_close(disk);

    struct outline outline;
    valid_file = read_file(FILE_PATH);
    memcpy(&outline.header, valid_file.data, sizeof(outline.header));
    for (size_t i = 0; i < SEGMENTS; i++) {
        struct segment_outline *segment = &outline.segments[i];
        memcpy(&segment->header, valid_file.data + segment_start(&outline, i),
               sizeof(segment->header));
        memcpy(segment->entries, valid_file.data + directory_start(&outline, i),
               sizeof(segment->entries));
    }
    seed((struct slice){(const char *)&outline, sizeof(outline)});
}

static void overwrite(int fd, const void *data, size_t size, uint64_t offset)
{
    if (offset < 2 * MIB)
        MUST(file_write_at(fd, data, size, offset));
}

static void write_outline(struct outline *outline)
{
    write_file(FILE_PATH, buffer_slice(&valid_file));
    AUTO(close) int fd = open(FILE_PATH, O_WRONLY);
    outline->header.check = hash_bytes(&outline->header, offsetof(struct cache_header, check));
    overwrite(fd, &outline->header, sizeof(outline->header), 0);
    for (size_t i = 0; i < SEGMENTS; i++) {
        struct segment_outline *segment = &outline->segments[i];
        segment->header.check = segment_check(&segment->header);
        for (struct dir_entry *entry = segment->entries; entry < segment->entries + ENTRIES;
             entry++)
            entry->check = dir_entry_check(&segment->header, entry);
        overwrite(fd, &segment->header, sizeof(segment->header), segment_start(outline, i));
        overwrite(fd, segment->entries, sizeof(segment->entries), directory_start(outline, i));
    }
}

static void run(struct slice input)
{
    struct outline outline;
    take(&input, &outline, sizeof(outline));
    write_outline(&outline);
    struct disk *disk = open_disk();
    if (!disk)
        return;
    for (unsigned record = 0; record < RECORDS; record++) {
        if (has_record(disk, record))
            continue;
        write_record(disk, record);
        has_record(disk, record);
    }
    disk_close(disk);
}

const struct target cache_targets[] = {{"cache-file", prepare, run}, {0}};
