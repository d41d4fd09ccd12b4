/* The disk tier: records by key, in one file of bounded size. Nothing here fails once it is open,
 * since a bad disk only means misses. Any thread may call these. */
#pragma once

#include "backend/reader.h"
#include "cache/disk_file.h"
#include "cache/policy.h"

struct disk;

/* `policy` must outlive it. */
int disk_open(const struct disk_options *options, struct policy *policy, enum io_engine engine,
              struct disk **disk, struct error *error);

/* Tells a process that wants the file that it is worth waiting. */
void disk_mark_closing(struct disk *disk);
void disk_close(struct disk *disk);

const char *disk_path(const struct disk *disk);

/* The most content that it can hold, in whole blocks: less while the disk refuses writes. */
uint64_t disk_capacity(struct disk *disk);

/* Where the record lies, or 0. It counts as a use. */
uint64_t disk_find(struct disk *disk, uint64_t slot);

/* A record that is held stays, once it is written. Holds on one slot nest. */
int disk_hold(struct disk *disk, uint64_t slot, uint32_t size);
void disk_unhold(struct disk *disk, uint64_t slot, uint32_t size);

/* How much content holds can rely on in all, and how much more they may try now. */
uint64_t disk_hold_capacity(struct disk *disk);
uint64_t disk_room_to_hold(struct disk *disk);

struct disk_read {
    uint64_t slot;
    struct chunk_range range; /* its key is the tag of the cache_key */
    uint64_t offset;          /* what disk_find gave */
    char *destination;        /* NULL if it is only for disk_advise. These come last. */
    bool is_valid;            /* if not, the record is forgotten */
};

void disk_read(struct disk *disk, struct disk_read *reads, size_t count);

/* Starts bringing them into the page cache. */
void disk_advise(struct disk *disk, const struct disk_read *reads, size_t count);

/* Finds a record and reads all of it. Returns its offset, or 0 if it is missing or damaged. */
uint64_t disk_get(struct disk *disk, struct cache_key key, void *content, uint32_t size);

/* Whether reads have lately had to wait. */
bool disk_is_cold(const struct disk *disk);

/* Removes a record for good: a later mount does not find it either. */
void disk_remove(struct disk *disk, uint64_t slot);

struct disk_record {
    struct cache_key key;
    const char *content;
    uint64_t admit_priority; /* see policy.h */
    uint32_t size;           /* at most CACHE_BLOCK */
    bool is_in_ram;          /* so the page cache need not hold it too */
    bool is_written;         /* the outcome */
};

bool disk_would_take(struct disk *disk, uint32_t size, uint64_t admit_priority);
void disk_write(struct disk *disk, struct disk_record *records, size_t count);
