#include "base/file.h"
#include "io/file_read.h"
#include "io/mapped_copy.h"
#include "io/sigbus.h"

struct hopeful_copy {
    struct fd_cache *files;
    struct file_read *transfers;
    size_t count;
    volatile size_t done; /* read after a bus error */
    struct mapped_copy mapped;
};

static void copy_until_cold(void *context)
{
    struct hopeful_copy *copy = context;
    for (size_t i = 0; i < copy->count && copy->transfers[i].destination; i++) {
        struct file_read *transfer = &copy->transfers[i];
        if (mapped_copy_is_flushed(&copy->mapped))
            copy->done = i;
        const char *mapping = fd_cache_mapping(copy->files, transfer->file);
        if (!mapping)
            read_pread(transfer);
        if (mapping ? !mapped_copy_add(&copy->mapped, mapping + transfer->offset,
                                       transfer->destination, transfer->size)
                    : !mapped_copy_step(&copy->mapped))
            return;
    }
    mapped_copy_flush(&copy->mapped);
    copy->done = copy->count;
}

size_t read_mmap(struct fd_cache *files, struct file_read *transfers, size_t count, bool *waited)
{
    struct hopeful_copy copy = {
        .files = files,
        .transfers = transfers,
        .count = count,
        .mapped = mapped_copy_start(),
    };
    /* After a bus error the rest goes the cold way, which reports the true cause. */
    sigbus_run(copy_until_cold, &copy);
    *waited = copy.mapped.has_waited;
    return copy.done;
}

void read_pread(struct file_read *transfer)
{
    ssize_t count =
        file_read_at(transfer->file->fd, transfer->destination, transfer->size, transfer->offset);
    if (count < 0)
        transfer->result = (int)count;
    else if (count < transfer->size)
        transfer->result = -ENODATA;
}
