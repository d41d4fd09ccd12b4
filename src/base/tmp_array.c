#include "base/tmp_array.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/number.h"

#define PENDING_LIMIT (256 * KIB)

int tmp_array_open(struct tmp_array *array, const char *directory)
{
    int fd = file_open_scratch(directory);
    if (fd < 0)
        return fd;
    *array = (struct tmp_array){.fd = fd};
    if (buffer_extend(&array->pending, 0))
        return 0;
    close(fd);
    return -ENOMEM;
}

void tmp_array_close(struct tmp_array *array)
{
    if (!array->pending.data)
        return;
    if (array->data)
        munmap(array->data, array->size);
    close(array->fd);
    buffer_release(&array->pending);
    *array = (struct tmp_array){0};
}

static int flush(struct tmp_array *array)
{
    TRY(file_write_all(array->fd, array->pending.data, array->pending.size));
    array->pending.size = 0;
    return 0;
}

int tmp_array_append(struct tmp_array *array, const void *data, size_t size)
{
    if (array->pending.size + size > PENDING_LIMIT)
        TRY(flush(array));
    TRY(buffer_append(&array->pending, data, size));
    array->size += size;
    return 0;
}

int tmp_array_overwrite(struct tmp_array *array, uint64_t offset, const void *data, size_t size)
{
    uint64_t flushed = array->size - array->pending.size;
    if (offset >= flushed) {
        memcpy(array->pending.data + (offset - flushed), data, size);
        return 0;
    }
    return file_write_at(array->fd, data, size, offset);
}

int tmp_array_map(struct tmp_array *array)
{
    TRY(flush(array));
    if (array->size == 0)
        return 0;
    void *data = mmap(NULL, array->size, PROT_READ | PROT_WRITE, MAP_SHARED, array->fd, 0);
    if (data == MAP_FAILED)
        return -errno;
    array->data = data;
    return 0;
}

int tmp_array_map_zeroes(struct tmp_array *array, uint64_t size)
{
    while (size > 0) {
        size_t step = MIN(size, PENDING_LIMIT);
        TRY(flush(array));
        TRY(buffer_resize(&array->pending, step));
        array->size += step;
        size -= step;
    }
    return tmp_array_map(array);
}
