#include "io/file_read.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/number.h"
#include "io/mapped_copy.h"
#include "io/sigbus.h"
#include "io/uring.h"

enum {
    /* The disk moves whole pages anyway, so reading across a smaller gap is free. */
    LARGEST_GAP = 4096
};

static void read_pread(struct file_read *read)
{
    ssize_t count = file_read_at(read->file->fd, read->destination, read->size, read->offset);
    if (count < 0)
        read->result = (int)count;
    else if (count < read->size)
        read->result = -ENODATA;
}

struct mmap_read {
    struct file_read *reads;
    size_t count;
    volatile size_t done; /* read after a bus error */
    struct mapped_copy mapped;
};

static void copy_until_cold(void *context)
{
    struct mmap_read *copy = context;
    for (size_t i = 0; i < copy->count && copy->reads[i].destination; i++) {
        struct file_read *read = &copy->reads[i];
        if (mapped_copy_is_flushed(&copy->mapped))
            copy->done = i;
        const char *mapping = fd_cache_mapping(read->file);
        if (!mapping)
            read_pread(read);
        if (mapping ? !mapped_copy_add(&copy->mapped, mapping + read->offset, read->destination,
                                       read->size)
                    : !mapped_copy_step(&copy->mapped))
            return;
    }
    mapped_copy_flush(&copy->mapped);
    copy->done = copy->count;
}

size_t read_mmap(struct file_read *reads, size_t count, bool *waited)
{
    struct mmap_read copy = {
        .reads = reads,
        .count = count,
        .mapped = mapped_copy_start(),
    };
    /* After a bus error the rest goes to read_uring, which reports the true cause. */
    sigbus_run(copy_until_cold, &copy);
    *waited = copy.mapped.has_waited;
    return copy.done;
}

struct spans {
    size_t count;
    struct uring_read reads[FILE_READ_GROUP_LIMIT];
    size_t first_read[FILE_READ_GROUP_LIMIT + 1];
    struct iovec vectors[2 * FILE_READ_GROUP_LIMIT];
    char gap[LARGEST_GAP];
};

static int compare_positions(const void *left, const void *right)
{
    const struct file_read *a = left;
    const struct file_read *b = right;
    if (!a->destination != !b->destination)
        return a->destination ? -1 : 1;
    if (a->file != b->file)
        return COMPARE(a->file->fd, b->file->fd);
    return COMPARE(a->offset, b->offset);
}

static bool continues(const struct file_read *previous, const struct file_read *next)
{
    uint64_t end = previous->offset + previous->size;
    return previous->file == next->file && !previous->destination == !next->destination &&
           next->offset >= end && next->offset - end <= LARGEST_GAP;
}

static void merge_neighbours(const struct file_read *reads, size_t count, struct spans *spans)
{
    struct iovec *vector = spans->vectors;
    struct uring_read *span = NULL;
    spans->count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct file_read *read = &reads[i];
        if (!span || !continues(read - 1, read)) {
            spans->first_read[spans->count] = i;
            span = &spans->reads[spans->count++];
            *span = (struct uring_read){
                .fd = read->file->fd, .offset = read->offset, .vectors = vector};
        }
        size_t gap = read->offset - (span->offset + span->size);
        span->size += gap + read->size;
        if (!read->destination)
            continue;
        if (gap > 0)
            *vector++ = (struct iovec){spans->gap, gap};
        *vector++ = (struct iovec){read->destination, read->size};
        span->vector_count = (unsigned)(vector - span->vectors);
    }
    spans->first_read[spans->count] = count;
}

/* Sorts a group by file and offset, merges neighbours into spans, and puts every span in flight
 * before waiting for any: on the thread's ring, or else as read-ahead advice. Whatever the ring
 * does not deliver whole is read again with pread, so short and failed reads need no other path. */
void read_uring(struct file_read *reads, size_t count, bool may_use_ring)
{
    struct spans spans;
    qsort(reads, count, sizeof(*reads), compare_positions);
    merge_neighbours(reads, count, &spans);

    bool lone_read = count == 1 && reads[0].destination;
    if (!lone_read && (!may_use_ring || !uring_run(spans.reads, spans.count))) {
        for (size_t i = 0; i < spans.count; i++) {
            const struct uring_read *span = &spans.reads[i];
            posix_fadvise(span->fd, (off_t)span->offset, (off_t)span->size, POSIX_FADV_WILLNEED);
        }
    }
    for (size_t i = 0; i < spans.count; i++) {
        if (spans.reads[i].whole || spans.reads[i].vector_count == 0)
            continue;
        for (size_t j = spans.first_read[i]; j < spans.first_read[i + 1]; j++)
            read_pread(&reads[j]);
    }
}
