/* Private to the disk tier. `mutex` guards the table and the segments, and is never held during
 * I/O. `writing` lets one thread at a time append or make room. Readers hold nothing while they
 * read, since a record that is overwritten meanwhile fails its hashes. */
#pragma once

#include <pthread.h>

#include "base/u64_map.h"
#include "cache/disk.h"

struct segment {
    struct cache_segment_header header; /* its serial is 0 while it is empty */
    uint32_t filled;                    /* by the header and the records */
    uint32_t entry_count;
    uint64_t last_use;
};

struct disk {
    struct disk_file file;
    uint64_t owner;
    struct policy *policy;
    enum io_engine engine;
    const char *mapping; /* or NULL */
    _Atomic int64_t async_countdown_left;

    pthread_mutex_t writing;
    uint64_t last_serial;
    char *write_buffer;

    pthread_mutex_t mutex;
    struct u64_map offsets;
    struct segment *open; /* where records are appended, or NULL */

    int64_t refuses_until_ms;

    size_t segment_count;
    struct segment *segments;
};

static inline uint64_t segment_offset(const struct disk *disk, const struct segment *segment)
{
    return CACHE_PAGE + (uint64_t)(segment - disk->segments) * disk->file.segment_size;
}

static inline struct segment *segment_at(const struct disk *disk, uint64_t offset)
{
    return &disk->segments[(offset - CACHE_PAGE) / disk->file.segment_size];
}

/* The size that the segment gets when it is next started. */
static inline uint64_t segment_room(const struct disk *disk, const struct segment *segment)
{
    return MIN(disk->file.segment_size, disk->file.length - segment_offset(disk, segment));
}

static inline uint64_t segment_used(const struct segment *segment)
{
    return segment->filled + (uint64_t)segment->entry_count * sizeof(struct dir_entry);
}

static inline uint64_t segment_check(const struct cache_segment_header *header)
{
    return hash_bytes(header, offsetof(struct cache_segment_header, check));
}

static inline uint32_t entry_check(const struct segment *segment, const struct dir_entry *entry)
{
    return (uint32_t)hash_chain(segment->header.serial, entry, offsetof(struct dir_entry, check));
}

/* Reads the segment's directory, puts its records in the table or takes them out, and returns the
 * segment as the directory describes it. */
struct segment disk_scan_segment(struct disk *disk, const struct segment *segment, bool adds);
