/* The engine through which bytes leave local files: shards, loose files and the disk tier's file,
 * in the daemon and in the library. While the data is in memory it copies from mappings. Once it
 * has met the disk, it has the kernel start on many ranges before it waits for any.
 *
 * It has no threads and holds no lock, so any thread may call it, and the process may fork. */
#pragma once

#include "io/cold_detector.h"

enum {
    /* The most reads in one call. */
    FILE_READ_GROUP_LIMIT = 256
};

struct file_read {
    int fd;
    uint32_t size;
    uint64_t offset;
    const char *mapped; /* the same bytes in a mapping, or NULL */
    char *destination;  /* NULL if it is only for file_read_advise */
    int result;         /* -ENODATA when the file ends early */
};

/* What io/uring.h adds, for a program that may use it. */
struct ring_operations {
    /* Reads all at once, and leaves a `result` of 0 only in those that arrived whole. Returns false
     * when there is no ring. */
    bool (*read)(struct file_read *reads, size_t count);
    /* Has the kernel's own threads give the advice. Returns how many of the first it took. */
    size_t (*advise)(const struct file_read *spans, size_t count);
};

/* Set the first two fields, and zero the rest. */
struct read_engine {
    bool (*guard)(void (*work)(void *context), void *context); /* one of those in io/sigbus.h */
    const struct ring_operations *ring;                        /* or NULL */
    struct cold_detector cold;
};

static inline bool read_engine_is_cold(const struct read_engine *engine)
{
    return cold_detector_is_cold(&engine->cold);
}

/* Starts bringing the ranges into the page cache. Those with no destination come last, and may be
 * started after it returns. It needs the descriptors only until then. */
void file_read_advise(struct read_engine *engine, const struct file_read *reads, size_t count);

/* Fills every destination, by the two calls below or through the ring. */
void file_read_group(struct read_engine *engine, struct file_read *reads, size_t count);

/* Reads in order until the engine is cold, or a mapping fails. Returns how many it finished.
 * See io/multicopy.h for `bypasses_caches`. */
size_t file_read_resident(struct read_engine *engine, struct file_read *reads, size_t count,
                          bool bypasses_caches);

/* For other work on mappings: calls `step` for as long as it returns true, and the engine is not
 * cold. A step should take a few microseconds, and a bus error abandons it where it stands. */
void file_read_in_steps(struct read_engine *engine, bool (*step)(void *context), void *context);

/* Makes one read, however long that takes. */
void file_read_blocking(struct file_read *read);
