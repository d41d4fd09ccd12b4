/* Asking the kernel whether each sample is resident costs more than copying it, and mincore lies
 * to a process that does not own the file. So copy hopefully and watch the clock: when a step is
 * slow and the thread has slept, the data is cold, and one step is all that finding out has cost.
 */
#include <sys/resource.h>
#include <time.h>

#include "base/file.h"
#include "base/guard.h"
#include "base/number.h"
#include "source/transfer.h"

enum {
    STEP_BYTES = 16 * 1024,
    SLOW_STEP_NS = 25 * 1000,
};

struct hopeful_copy {
    struct open_files *files;
    struct transfer *transfers;
    size_t count;
    volatile size_t done; /* read after a bus error */
    bool waited;
    long waits_before;
    int64_t step_start_ns;
};

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static long count_waits(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_majflt + usage.ru_inblock + usage.ru_nvcsw;
}

static bool step_waited(struct hopeful_copy *copy)
{
    int64_t started = copy->step_start_ns;
    copy->step_start_ns = now_ns();
    copy->waited =
        copy->step_start_ns - started > SLOW_STEP_NS && count_waits() != copy->waits_before;
    return copy->waited;
}

/* Returns whether the whole range was copied. */
static bool copy_mapped(struct hopeful_copy *copy, const struct transfer *transfer,
                        const char *mapping)
{
    size_t done = 0;
    do {
        size_t step = MIN(transfer->size - done, (size_t)STEP_BYTES);
        memcpy(transfer->destination + done, mapping + transfer->offset + done, step);
        done += step;
    } while (!step_waited(copy) && done < transfer->size);
    return done == transfer->size;
}

static void copy_until_cold(void *context)
{
    struct hopeful_copy *copy = context;
    for (; copy->done < copy->count && !copy->waited; copy->done++) {
        struct transfer *transfer = &copy->transfers[copy->done];
        if (!transfer->destination)
            continue;
        const char *mapping = open_files_mapping(copy->files, transfer->file);
        if (!mapping) {
            transfer_by_pread(transfer);
            step_waited(copy);
        } else if (!copy_mapped(copy, transfer, mapping)) {
            return;
        }
    }
}

size_t transfer_resident(struct open_files *files, struct transfer *transfers, size_t count,
                         bool *waited)
{
    struct hopeful_copy copy = {
        .files = files,
        .transfers = transfers,
        .count = count,
        .waits_before = count_waits(),
        .step_start_ns = now_ns(),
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
