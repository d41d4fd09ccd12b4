#include "source/input.h"

#include "base/file.h"
#include "base/number.h"

enum {
    /* Copying this many unwanted bytes costs about as much as one more system call. */
    SHORT_SKIP = 4096,
    SMALLEST_WINDOW = 1536, /* a pax header, its records and the member's own header */
};

static ssize_t read_through_window(struct file_input *input, void *data, size_t size,
                                   uint64_t offset)
{
    if (size > sizeof(input->window))
        return file_read_at(input->fd, data, size, offset);
    if (!range_fits(offset - input->window_offset, size, input->window_size)) {
        bool dense = offset - input->last_end <= SHORT_SKIP;
        size_t wanted = dense ? MIN(2 * input->window_size, sizeof(input->window)) : 0;
        wanted = MAX(MAX(wanted, size), (size_t)SMALLEST_WINDOW);
        ssize_t count = file_read_at(input->fd, input->window, wanted, offset);
        if (count < 0)
            return count;
        input->window_offset = offset;
        input->window_size = (size_t)count;
        size = MIN(size, (size_t)count);
    }
    memcpy(data, input->window + (offset - input->window_offset), size);
    return (ssize_t)size;
}

static ssize_t file_input_read_at(struct input *base, void *data, size_t size, uint64_t offset,
                                  struct error *error)
{
    struct file_input *input = (struct file_input *)base;
    if (offset >= base->size)
        return 0;
    ssize_t count = read_through_window(input, data, size, offset);
    if (count < 0)
        return error_system(error, (int)count, "reading byte %ju", (uintmax_t)offset);
    input->last_end = offset + (uint64_t)count;
    return count;
}

void file_input_start(struct file_input *input, int fd, uint64_t size)
{
    input->base = (struct input){.read_at = file_input_read_at, .size = size};
    input->fd = fd;
    input->last_end = input->window_offset = input->window_size = 0;
}
