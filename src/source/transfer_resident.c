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
    LANES = 4,
    LINE = 64,
    PAGE = 4096,
    STEP_BYTES = 16 * 1024,
    SLOW_STEP_NS = 25 * 1000,
};

struct lane {
    const char *from;
    char *to;
    size_t size;
};

struct hopeful_copy {
    struct open_files *files;
    struct transfer *transfers;
    size_t count;
    volatile size_t done; /* read after a bus error */
    bool waited;
    long waits_before;
    int64_t step_start_ns;
    size_t lane_count;
    struct lane lanes[LANES];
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

/* Scattered samples wait on memory, not on the processor. Copying four of them in step keeps four
 * streams of cache misses in flight, and takes half the time of one memcpy after another. */
static void copy_lanes(const struct lane *lanes, size_t count)
{
    size_t shared = count == LANES ? STEP_BYTES : 0;
    for (size_t i = 0; i < count; i++) {
        shared = MIN(shared, lanes[i].size / LINE * LINE);
        for (size_t offset = 0; offset < lanes[i].size + PAGE - 1; offset += PAGE)
            __builtin_prefetch(lanes[i].from + MIN(offset, lanes[i].size - 1));
    }
    for (size_t offset = 0; offset < shared; offset += LINE) {
#pragma GCC unroll 4
        for (size_t i = 0; i < LANES; i++)
            memcpy(lanes[i].to + offset, lanes[i].from + offset, LINE);
    }
    for (size_t i = 0; i < count; i++)
        memcpy(lanes[i].to + shared, lanes[i].from + shared, lanes[i].size - shared);
}

/* Returns whether to go on. */
static bool empty_lanes(struct hopeful_copy *copy)
{
    /* No destination can alias a local copy, so the compiler may keep it in registers. */
    struct lane lanes[LANES];
    memcpy(lanes, copy->lanes, sizeof(lanes));
    copy_lanes(lanes, copy->lane_count);
    copy->lane_count = 0;
    return !step_waited(copy);
}

static bool copy_mapped(struct hopeful_copy *copy, size_t position, const char *mapping)
{
    const struct transfer *transfer = &copy->transfers[position];
    for (size_t offset = 0; offset < transfer->size; offset += STEP_BYTES) {
        copy->lanes[copy->lane_count++] = (struct lane){
            .from = mapping + transfer->offset + offset,
            .to = transfer->destination + offset,
            .size = MIN(transfer->size - offset, (size_t)STEP_BYTES),
        };
        if (copy->lane_count == LANES && !empty_lanes(copy))
            return false;
    }
    return true;
}

static void copy_until_cold(void *context)
{
    struct hopeful_copy *copy = context;
    for (size_t i = 0; i < copy->count && copy->transfers[i].destination; i++) {
        if (copy->lane_count == 0)
            copy->done = i;
        const char *mapping = open_files_mapping(copy->files, copy->transfers[i].file);
        if (!mapping)
            transfer_by_pread(&copy->transfers[i]);
        if (mapping ? !copy_mapped(copy, i, mapping) : step_waited(copy))
            return;
    }
    empty_lanes(copy);
    copy->done = copy->count;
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
