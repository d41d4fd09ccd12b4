#include "io/file_input.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/number.h"

enum {
    /* Copying this many unwanted bytes costs about as much as one more system call. */
    SHORT_SKIP = 4096,
    /* A disk reads this much in about the time of one more request. */
    LONG_SKIP = 32 * 1024,
    FETCH_STEP = 512 * 1024,
    FETCH_DISTANCE = 8 * FETCH_STEP,
    SMALLEST_READ = 1536, /* a pax header, its records and the member's own header */
};

/* The kernel takes hops from header to header for random reads, and would wait for each. */
static void fetch_ahead(struct file_input *input, uint64_t offset, uint64_t distance)
{
    if (input->fetched_until < offset || input->fetched_until > offset + FETCH_DISTANCE)
        input->fetched_until = offset;
    for (; input->fetched_until + FETCH_STEP <= offset + distance &&
           input->fetched_until < input->base.size;
         input->fetched_until += FETCH_STEP)
        posix_fadvise(input->fd, (off_t)input->fetched_until, FETCH_STEP, POSIX_FADV_WILLNEED);
}

static ssize_t read_through_buffer(struct file_input *input, void *data, size_t size,
                                   uint64_t offset)
{
    uint64_t ahead = sequential_follow(&input->run, offset, size, LONG_SKIP, FETCH_DISTANCE);
    if (size > sizeof(input->buffer))
        return file_read_at(input->fd, data, size, offset);
    if (!range_fits(offset - input->buffer_offset, size, input->buffer_size)) {
        bool dense = offset - input->last_end <= SHORT_SKIP;
        size_t wanted = dense ? MIN(2 * input->buffer_size, sizeof(input->buffer)) : 0;
        wanted = MAX(MAX(wanted, size), (size_t)SMALLEST_READ);
        if (!dense)
            fetch_ahead(input, offset, ahead);
        ssize_t count = file_read_at(input->fd, input->buffer, wanted, offset);
        if (count < 0)
            return count;
        input->buffer_offset = offset;
        input->buffer_size = (size_t)count;
        size = MIN(size, (size_t)count);
    }
    memcpy(data, input->buffer + (offset - input->buffer_offset), size);
    return (ssize_t)size;
}

static ssize_t file_input_read_at(struct input *base, void *data, size_t size, uint64_t offset,
                                  struct error *error)
{
    struct file_input *input = (struct file_input *)base;
    if (offset >= base->size)
        return 0;
    ssize_t count = read_through_buffer(input, data, size, offset);
    if (count < 0)
        return error_system(error, (int)count, "reading byte %ju", (uintmax_t)offset);
    input->last_end = offset + (uint64_t)count;
    return count;
}

void file_input_start(struct file_input *input, int fd, uint64_t size)
{
    input->base = (struct input){.read_at = file_input_read_at, .size = size};
    input->fd = fd;
    input->run = (struct sequential_run){0};
    input->fetched_until = 0;
    input->last_end = input->buffer_offset = input->buffer_size = 0;
}
