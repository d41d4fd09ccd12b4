#include "base/file.h"
#include "base/guard.h"
#include "base/scatter.h"
#include "source/transfer.h"
#include "source/wait_watch.h"

struct hopeful_copy {
    struct open_files *files;
    struct transfer *transfers;
    size_t count;
    volatile size_t done; /* read after a bus error */
    bool waited;
    struct wait_watch watch;
    struct scatter scatter;
};

static bool step_waited(struct hopeful_copy *copy)
{
    copy->waited = wait_watch_step(&copy->watch);
    return copy->waited;
}

/* Returns whether to go on. */
static bool copy_mapped(struct hopeful_copy *copy, size_t position, const char *mapping)
{
    const struct transfer *transfer = &copy->transfers[position];
    for (size_t done = 0; done < transfer->size; done += SCATTER_STEP) {
        if (scatter_step(&copy->scatter, mapping + transfer->offset + done,
                         transfer->destination + done, transfer->size - done) &&
            step_waited(copy))
            return false;
    }
    return true;
}

static void copy_until_cold(void *context)
{
    struct hopeful_copy *copy = context;
    for (size_t i = 0; i < copy->count && copy->transfers[i].destination; i++) {
        if (copy->scatter.count == 0)
            copy->done = i;
        const char *mapping = open_files_mapping(copy->files, copy->transfers[i].file);
        if (!mapping)
            transfer_by_pread(&copy->transfers[i]);
        if (mapping ? !copy_mapped(copy, i, mapping) : step_waited(copy))
            return;
    }
    scatter_flush(&copy->scatter);
    step_waited(copy);
    copy->done = copy->count;
}

size_t transfer_resident(struct open_files *files, struct transfer *transfers, size_t count,
                         bool *waited)
{
    struct hopeful_copy copy = {
        .files = files,
        .transfers = transfers,
        .count = count,
        .watch = wait_watch_start(),
    };
    /* After a bus error the rest goes the cold way, which reports the true cause. */
    guard_run(copy_until_cold, &copy);
    *waited = copy.waited;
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
