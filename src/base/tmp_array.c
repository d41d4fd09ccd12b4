#include "base/tmp_array.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/number.h"

#define PENDING_LIMIT (256 * KIB)

int tmp_array_open(struct tmp_array *tmp_array, const char *directory)
{
    int fd = file_open_scratch(directory);
    if (fd < 0)
        return fd;
    *tmp_array = (struct tmp_array){.fd = fd};
    if (buffer_extend(&tmp_array->pending, 0))
        return 0;
    close(fd);
    return -ENOMEM;
}

void tmp_array_close(struct tmp_array *tmp_array)
{
    if (!tmp_array->pending.data)
        return;
    if (tmp_array->data)
        munmap(tmp_array->data, tmp_array->size);
    close(tmp_array->fd);
    buffer_release(&tmp_array->pending);
    *tmp_array = (struct tmp_array){0};
}

static int tmp_array_flush(struct tmp_array *tmp_array)
{
    TRY(file_write_all(tmp_array->fd, tmp_array->pending.data, tmp_array->pending.size));
    tmp_array->pending.size = 0;
    return 0;
}

int tmp_array_append(struct tmp_array *tmp_array, const void *data, size_t size)
{
    if (tmp_array->pending.size + size > PENDING_LIMIT)
        TRY(tmp_array_flush(tmp_array));
    TRY(buffer_append(&tmp_array->pending, data, size));
    tmp_array->size += size;
    return 0;
}

int tmp_array_overwrite(struct tmp_array *tmp_array, uint64_t offset, const void *data, size_t size)
{
    uint64_t flushed = tmp_array->size - tmp_array->pending.size;
    if (offset >= flushed) {
        memcpy(tmp_array->pending.data + (offset - flushed), data, size);
        return 0;
    }
    return file_write_at(tmp_array->fd, data, size, offset);
}

int tmp_array_map(struct tmp_array *tmp_array)
{
    TRY(tmp_array_flush(tmp_array));
    if (tmp_array->size == 0)
        return 0;
    void *data = mmap(NULL, tmp_array->size, PROT_READ | PROT_WRITE, MAP_SHARED, tmp_array->fd, 0);
    if (data == MAP_FAILED)
        return -errno;
    tmp_array->data = data;
    return 0;
}

int tmp_array_map_zeroes(struct tmp_array *tmp_array, uint64_t size)
{
    while (size > 0) {
        size_t step = MIN(size, PENDING_LIMIT);
        TRY(tmp_array_flush(tmp_array));
        TRY(buffer_resize(&tmp_array->pending, step));
        tmp_array->size += step;
        size -= step;
    }
    return tmp_array_map(tmp_array);
}
