/* Sorts a group by file and offset, merges neighbours into spans, and puts every span in flight
 * before waiting for any: on the thread's ring, or else as read-ahead advice. Whatever the ring
 * does not deliver whole is read again with pread, so short and failed reads need no other path. */
#include <fcntl.h>

#include "base/number.h"
#include "io/file_read.h"
#include "io/uring.h"

enum {
    /* The disk moves whole pages anyway, so reading across a smaller gap is free. */
    LARGEST_GAP = 4096
};

struct spans {
    size_t count;
    struct uring_read reads[FILE_READ_GROUP_LIMIT];
    size_t first_transfer[FILE_READ_GROUP_LIMIT + 1];
    struct iovec vectors[2 * FILE_READ_GROUP_LIMIT];
    char gap[LARGEST_GAP];
};

static int compare_places(const void *left, const void *right)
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

static void merge_neighbours(const struct file_read *transfers, size_t count, struct spans *spans)
{
    struct iovec *vector = spans->vectors;
    struct uring_read *read = NULL;
    spans->count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct file_read *transfer = &transfers[i];
        if (!read || !continues(transfer - 1, transfer)) {
            spans->first_transfer[spans->count] = i;
            read = &spans->reads[spans->count++];
            *read = (struct uring_read){
                .fd = transfer->file->fd, .offset = transfer->offset, .vectors = vector};
        }
        size_t gap = transfer->offset - (read->offset + read->size);
        read->size += gap + transfer->size;
        if (!transfer->destination)
            continue;
        if (gap > 0)
            *vector++ = (struct iovec){spans->gap, gap};
        *vector++ = (struct iovec){transfer->destination, transfer->size};
        read->vector_count = (unsigned)(vector - read->vectors);
    }
    spans->first_transfer[spans->count] = count;
}

void read_uring(struct file_read *transfers, size_t count, enum io_engine engine)
{
    struct spans spans;
    qsort(transfers, count, sizeof(*transfers), compare_places);
    merge_neighbours(transfers, count, &spans);

    bool lone_read = count == 1 && transfers[0].destination;
    if (!lone_read && (engine == IO_ENGINE_PREAD || !uring_run(spans.reads, spans.count))) {
        for (size_t i = 0; i < spans.count; i++) {
            const struct uring_read *read = &spans.reads[i];
            posix_fadvise(read->fd, (off_t)read->offset, (off_t)read->size, POSIX_FADV_WILLNEED);
        }
    }
    for (size_t span = 0; span < spans.count; span++) {
        if (spans.reads[span].whole || spans.reads[span].vector_count == 0)
            continue;
        for (size_t i = spans.first_transfer[span]; i < spans.first_transfer[span + 1]; i++)
            read_pread(&transfers[i]);
    }
}
