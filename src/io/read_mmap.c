#include "base/file.h"
#include "io/file_read.h"
#include "io/mapped_copy.h"
#include "io/sigbus.h"

struct hopeful_copy {
    struct open_files *files;
    struct transfer *transfers;
    size_t count;
    volatile size_t done; /* read after a bus error */
    struct mapped_copy mapped;
};

static void copy_until_cold(void *context)
{
    struct hopeful_copy *copy = context;
    for (size_t i = 0; i < copy->count && copy->transfers[i].destination; i++) {
        struct transfer *transfer = &copy->transfers[i];
        if (mapped_copy_is_flushed(&copy->mapped))
            copy->done = i;
        const char *mapping = open_files_mapping(copy->files, transfer->file);
        if (!mapping)
            transfer_by_pread(transfer);
        if (mapping ? !mapped_copy_add(&copy->mapped, mapping + transfer->offset,
                                       transfer->destination, transfer->size)
                    : !mapped_copy_step(&copy->mapped))
            return;
    }
    mapped_copy_flush(&copy->mapped);
    copy->done = copy->count;
}

size_t transfer_resident(struct open_files *files, struct transfer *transfers, size_t count,
                         bool *waited)
{
    struct hopeful_copy copy = {
        .files = files,
        .transfers = transfers,
        .count = count,
        .mapped = mapped_copy_start(),
    };
    /* After a bus error the rest goes the cold way, which reports the true cause. */
    guard_run(copy_until_cold, &copy);
    *waited = copy.mapped.has_waited;
    return copy.done;
}

void transfer_by_pread(struct transfer *transfer)
{
    ssize_t count =
        file_read_at(transfer->file->fd, transfer->destination, transfer->size, transfer->offset);
    if (count < 0)
        transfer->result = (int)count;
    else if (count < transfer->size)
        transfer->result = -ENODATA;
}
