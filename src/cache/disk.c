/* Opening the disk tier, and its table. */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/file.h"
#include "base/lock.h"
#include "cache/disk_state.h"

/* Returns false at the end of the directory. */
static bool apply_entry(struct disk *disk, uint64_t base, struct segment *found,
                        const struct dir_entry *entry, bool adds)
{
    if (entry->slot == 0 || entry->size > CACHE_BLOCK ||
        entry->check != entry_check(found, entry) ||
        segment_used(found) + chunks_stored_size(entry->size) + sizeof(*entry) > found->header.size)
        return false;
    if (adds)
        u64_map_set(&disk->offsets, entry->slot, base + found->filled);
    else if (u64_map_find(&disk->offsets, entry->slot) == base + found->filled)
        u64_map_remove(&disk->offsets, entry->slot);
    found->filled += chunks_stored_size(entry->size);
    found->entry_count++;
    return true;
}

struct segment disk_scan_segment(struct disk *disk, const struct segment *segment, bool adds)
{
    struct segment found = {.header = segment->header, .filled = sizeof(found.header)};
    uint64_t base = segment_offset(disk, segment);
    struct dir_entry entries[4096];
    for (size_t step = CACHE_PAGE / sizeof(*entries);; step = COUNT_OF(entries)) {
        uint64_t end = found.header.size - found.entry_count * sizeof(*entries);
        size_t count = MIN(step, (end - found.filled) / sizeof(*entries));
        size_t size = count * sizeof(*entries);
        if (count == 0 ||
            file_read_at(disk->file.fd, entries, size, base + end - size) != (ssize_t)size)
            return found;
        LOCKED(&disk->mutex);
        while (count-- > 0) {
            if (!apply_entry(disk, base, &found, &entries[count], adds))
                return found;
        }
    }
}

static void read_headers(struct disk *disk)
{
    for (size_t i = 0; i < disk->segment_count; i++) {
        struct segment *segment = &disk->segments[i];
        struct cache_segment_header header = {0};
        file_read_at(disk->file.fd, &header, sizeof(header), segment_offset(disk, segment));
        if (header.check == segment_check(&header) && header.size > sizeof(header) &&
            header.size <= segment_room(disk, segment))
            segment->header = header;
    }
}

static int compare_serials(const void *a, const void *b)
{
    return COMPARE((*(struct segment *const *)a)->header.serial,
                   (*(struct segment *const *)b)->header.serial);
}

/* Oldest first, so that of two records with one key the later counts. */
static int load(struct disk *disk, bool adds_records)
{
    AUTO(free) struct segment **by_age = calloc(disk->segment_count + 1, sizeof(*by_age));
    if (!by_age)
        return -ENOMEM;
    read_headers(disk);
    for (size_t i = 0; i < disk->segment_count; i++)
        by_age[i] = &disk->segments[i];
    qsort(by_age, disk->segment_count, sizeof(*by_age), compare_serials);
    for (size_t i = 0; i < disk->segment_count; i++) {
        struct segment *segment = by_age[i];
        if (segment->header.serial == 0)
            continue;
        *segment = disk_scan_segment(disk, segment, adds_records);
        disk->last_serial = segment->header.serial;
        counters_add(COUNTER_DISK_USED, segment_used(segment));
        if (segment->header.owner == disk->owner) {
            segment->last_use = POLICY_START;
            disk->open = segment;
        }
    }
    /* A file that is started afresh must not take the entries of its past for its own. */
    disk->last_serial = MAX(disk->last_serial, (uint64_t)time(NULL) << 24);
    return 0;
}

static void map_file(struct disk *disk)
{
    void *mapping = mmap(NULL, disk->file.length, PROT_READ, MAP_SHARED, disk->file.fd, 0);
    if (mapping == MAP_FAILED)
        return;
    madvise(mapping, disk->file.length, MADV_RANDOM);
    disk->mapping = mapping;
}

DEFINE_CLEANUP(struct disk, disk_close)

int disk_open(const struct disk_options *options, struct policy *policy, enum io_engine engine,
              struct disk **disk, struct error *error)
{
    AUTO(disk_close) struct disk *opened = malloc(sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    *opened = (struct disk){
        .owner = options->owner,
        .policy = policy,
        .engine = engine,
        .writing = PTHREAD_MUTEX_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    TRY(disk_file_open(options, &opened->file, error));
    const struct disk_file *file = &opened->file;
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
    if (file->length > CACHE_PAGE)
        opened->segment_count =
            round_up(file->length - CACHE_PAGE, file->segment_size) / file->segment_size;
    opened->segments = calloc(opened->segment_count + 1, sizeof(*opened->segments));
    if (!opened->segments || load(opened, !options->ignores_records) < 0)
        return error_no_memory(error);
    map_file(opened);
    counters_add(COUNTER_DISK_CAPACITY, file->length);

    *disk = TAKE(opened);
    return 0;
}

void disk_mark_closing(struct disk *disk)
{
    disk_file_mark_closing(&disk->file, disk->owner);
}

void disk_close(struct disk *disk)
{
    if (!disk)
        return;
    if (disk->mapping)
        munmap((void *)disk->mapping, disk->file.length);
    disk_file_close(&disk->file);
    u64_map_release(&disk->offsets);
    free(disk->segments);
    free(disk->write_buffer);
    free(disk);
}

const char *disk_path(const struct disk *disk)
{
    return disk->file.path;
}

uint64_t disk_capacity(struct disk *disk)
{
    LOCKED(&disk->mutex);
    if (disk->segment_count == 0 || clock_ms() < disk->refuses_until_ms)
        return 0;
    uint64_t block = chunks_stored_size(CACHE_BLOCK) + sizeof(struct dir_entry);
    uint64_t last = segment_room(disk, &disk->segments[disk->segment_count - 1]);
    return ((disk->segment_count - 1) * (disk->file.segment_size / block) + last / block) *
           CACHE_BLOCK;
}

uint64_t disk_find(struct disk *disk, uint64_t slot)
{
    LOCKED(&disk->mutex);
    uint64_t offset = u64_map_find(&disk->offsets, slot);
    if (offset != 0)
        segment_at(disk, offset)->last_use = disk->policy->now;
    return offset;
}
