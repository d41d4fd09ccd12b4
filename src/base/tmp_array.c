#include "base/tmp_array.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/number.h"

#define PENDING_LIMIT (256 * KIB)

int spill_open(struct spill *spill, const char *directory)
{
    int fd = file_open_scratch(directory);
    if (fd < 0)
        return fd;
    *spill = (struct spill){.fd = fd};
    if (buffer_extend(&spill->pending, 0))
        return 0;
    close(fd);
    return -ENOMEM;
}

void spill_close(struct spill *spill)
{
    if (!spill->pending.data)
        return;
    if (spill->data)
        munmap(spill->data, spill->size);
    close(spill->fd);
    buffer_release(&spill->pending);
    *spill = (struct spill){0};
}

static int spill_flush(struct spill *spill)
{
    TRY(file_write_all(spill->fd, spill->pending.data, spill->pending.size));
    spill->pending.size = 0;
    return 0;
}

int spill_append(struct spill *spill, const void *data, size_t size)
{
    if (spill->pending.size + size > PENDING_LIMIT)
        TRY(spill_flush(spill));
    TRY(buffer_append(&spill->pending, data, size));
    spill->size += size;
    return 0;
}

int spill_overwrite(struct spill *spill, uint64_t offset, const void *data, size_t size)
{
    uint64_t flushed = spill->size - spill->pending.size;
    if (offset >= flushed) {
        memcpy(spill->pending.data + (offset - flushed), data, size);
        return 0;
    }
    return file_write_at(spill->fd, data, size, offset);
}

int spill_map(struct spill *spill)
{
    TRY(spill_flush(spill));
    if (spill->size == 0)
        return 0;
    void *data = mmap(NULL, spill->size, PROT_READ | PROT_WRITE, MAP_SHARED, spill->fd, 0);
    if (data == MAP_FAILED)
        return -errno;
    spill->data = data;
    return 0;
}

int spill_map_zeroes(struct spill *spill, uint64_t size)
{
    while (size > 0) {
        size_t step = MIN(size, PENDING_LIMIT);
        TRY(spill_flush(spill));
        TRY(buffer_resize(&spill->pending, step));
        spill->size += step;
        size -= step;
    }
    return spill_map(spill);
}
