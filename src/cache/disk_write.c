/* Appends records to the open segment, and makes room a segment at a time. */
#include "base/clock.h"
#include "base/counters.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "cache/disk_state.h"
#include <sys/uio.h>

#define WRITE_BUFFER_BYTES (2 * MIB)
#define UNCACHED_WRITE 0x80 /* RWF_DONTCACHE, since Linux 6.14 */

enum {
    MOST_RECORDS_AT_ONCE = 512,
    REFUSAL_MS = 10 * 1000,
};

static uint64_t footprint(uint32_t size)
{
    return chunks_stored_size(size) + sizeof(struct dir_entry);
}

static bool fits(const struct segment *segment, uint32_t size)
{
    return segment && segment_used(segment) + footprint(size) <= segment->header.size;
}

/* The first empty segment, or else the stalest that `admit_priority` can have. */
static struct segment *find_room(struct disk *disk, uint32_t size, uint64_t admit_priority)
{
    struct segment *stalest = NULL;
    for (size_t i = 0; i < disk->segment_count; i++) {
        struct segment *segment = &disk->segments[i];
        if (sizeof(segment->header) + footprint(size) > segment_room(disk, segment))
            continue;
        if (segment->header.serial == 0)
            return segment;
        if (!stalest || segment->last_use < stalest->last_use ||
            (segment->last_use == stalest->last_use &&
             segment->header.serial < stalest->header.serial))
            stalest = segment;
    }
    return stalest && policy_is_stale(disk->policy, stalest->last_use, admit_priority) ? stalest
                                                                                       : NULL;
}

/* The segment that is to take a record, or NULL. */
static struct segment *choose_segment(struct disk *disk, uint32_t size, uint64_t admit_priority)
{
    LOCKED(&disk->mutex);
    if (clock_ms() < disk->refuses_until_ms)
        return NULL;
    return fits(disk->open, size) ? disk->open : find_room(disk, size, admit_priority);
}

bool disk_would_take(struct disk *disk, uint32_t size, uint64_t admit_priority)
{
    return choose_segment(disk, size, admit_priority) != NULL;
}

static bool write_or_refuse(struct disk *disk, const void *data, size_t size, uint64_t offset)
{
    int result = file_write_at(disk->file.fd, data, size, offset);
    if (result == 0)
        return true;
    LOCKED(&disk->mutex);
    if (disk->refuses_until_ms == 0)
        log_line("cache %s: %s; what it cannot take will be read from the source again",
                 disk->file.path, strerror(-result));
    disk->refuses_until_ms = clock_ms() + REFUSAL_MS;
    return false;
}

static bool start_segment(struct disk *disk, struct segment *segment)
{
    struct cache_segment_header header = {disk->owner, ++disk->last_serial,
                                          segment_room(disk, segment), 0};
    header.check = segment_check(&header);
    if (segment->header.serial != 0)
        disk_scan_segment(disk, segment, false);
    if (!write_or_refuse(disk, &header, sizeof(header), segment_offset(disk, segment)))
        return false;
    LOCKED(&disk->mutex);
    counters_subtract(COUNTER_DISK_USED, segment_used(segment));
    *segment = (struct segment){header, sizeof(header), 0, disk->policy->now};
    counters_add(COUNTER_DISK_USED, segment_used(segment));
    disk->open = segment;
    return true;
}

static void enter_records(struct disk *disk, struct disk_record *records, size_t count)
{
    LOCKED(&disk->mutex);
    struct segment *segment = disk->open;
    for (size_t i = 0; i < count; i++) {
        uint64_t offset = segment_offset(disk, segment) + segment->filled;
        records[i].is_written = u64_map_set(&disk->offsets, records[i].key.slot, offset) == 0;
        segment->filled += chunks_stored_size(records[i].size);
        segment->entry_count++;
        counters_add(COUNTER_DISK_USED, footprint(records[i].size));
    }
    segment->last_use = disk->policy->now;
}

static bool write_buffered(struct disk *disk, size_t size, bool is_in_ram)
{
    uint64_t offset = segment_offset(disk, disk->open) + disk->open->filled;
    if (is_in_ram && size >= CACHE_BLOCK &&
        pwritev2(disk->file.fd, &(struct iovec){disk->write_buffer, size}, 1, (off_t)offset,
                 UNCACHED_WRITE) == (ssize_t)size)
        return true;
    return write_or_refuse(disk, disk->write_buffer, size, offset);
}

/* Writes as many records as the open segment takes in one go, and returns how many that was. */
static size_t append(struct disk *disk, struct disk_record *records, size_t count)
{
    struct segment grown = {disk->open->header, disk->open->filled, disk->open->entry_count, 0};
    struct dir_entry entries[MOST_RECORDS_AT_ONCE];
    size_t buffered = 0;
    size_t taken = 0;
    for (; taken < MIN(count, COUNT_OF(entries)) && fits(&grown, records[taken].size) &&
           buffered + footprint(records[taken].size) <= WRITE_BUFFER_BYTES;
         taken++) {
        const struct disk_record *record = &records[taken];
        struct dir_entry *entry = &entries[COUNT_OF(entries) - 1 - taken];
        *entry = (struct dir_entry){.slot = record->key.slot, .size = record->size};
        entry->check = entry_check(&grown, entry);
        chunks_encode(record->key.tag, record->content, record->size,
                      disk->write_buffer + buffered);
        buffered += chunks_stored_size(record->size);
        grown.filled += chunks_stored_size(record->size);
        grown.entry_count++;
    }
    uint64_t base = segment_offset(disk, disk->open);
    if (write_buffered(disk, buffered, records[0].is_in_ram) &&
        write_or_refuse(disk, &entries[COUNT_OF(entries) - taken], taken * sizeof(*entries),
                        base + grown.header.size - grown.entry_count * sizeof(*entries)))
        enter_records(disk, records, taken);
    return taken;
}

void disk_write(struct disk *disk, struct disk_record *records, size_t count)
{
    LOCKED(&disk->writing);
    if (!disk->write_buffer && !(disk->write_buffer = malloc(WRITE_BUFFER_BYTES)))
        return;
    for (size_t done = 0; done < count;) {
        struct disk_record *next = &records[done];
        struct segment *segment = choose_segment(disk, next->size, next->admit_priority);
        bool has_room = segment && ((segment == disk->open && fits(segment, next->size)) ||
                                    start_segment(disk, segment));
        done += has_room ? append(disk, next, count - done) : 1;
    }
}

/* The entry stays, since it gives the places of the records after it, but under a slot that no key
 * leads to. */
static void invalidate_entry(struct disk *disk, const struct segment *segment, uint64_t offset)
{
    struct dir_entry entries[CACHE_PAGE / sizeof(struct dir_entry)];
    uint64_t record = segment_offset(disk, segment) + sizeof(segment->header);
    uint64_t end = segment_offset(disk, segment) + segment->header.size;
    for (size_t left = segment->entry_count, count; left > 0; left -= count) {
        count = MIN(left, COUNT_OF(entries));
        size_t size = count * sizeof(*entries);
        end -= size;
        if (file_read_at(disk->file.fd, entries, size, end) != (ssize_t)size)
            return;
        for (size_t i = count; i-- > 0; record += chunks_stored_size(entries[i].size)) {
            if (record != offset)
                continue;
            entries[i].slot = hash_bytes(&entries[i], sizeof(*entries)) | 1;
            entries[i].check = entry_check(segment, &entries[i]);
            write_or_refuse(disk, &entries[i], sizeof(*entries), end + i * sizeof(*entries));
            return;
        }
    }
}

static uint64_t take_from_table(struct disk *disk, uint64_t slot)
{
    LOCKED(&disk->mutex);
    uint64_t offset = u64_map_find(&disk->offsets, slot);
    u64_map_remove(&disk->offsets, slot);
    return offset;
}

void disk_remove(struct disk *disk, uint64_t slot)
{
    LOCKED(&disk->writing);
    uint64_t offset = take_from_table(disk, slot);
    if (offset != 0)
        invalidate_entry(disk, segment_at(disk, offset), offset);
}
