/* Asking the kernel whether a range is in memory costs more than copying it, and mincore lies to a
 * process that does not own the file. So the engine assumes that it is, and watches the clock: when
 * a step is slow and the thread has slept, the data is cold, and one step is all that finding out
 * has cost. It then stays cold for as long as its advice makes the kernel read. */
#include "io/file_read.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/file.h"
#include "io/multicopy.h"

/* The disk moves whole pages anyway, so reading across a smaller gap is free. */
#define LARGEST_GAP (4 * KIB)
#define LARGEST_SPAN MIB
/* The kernel cuts advice down to what the device takes at once, which may be as little as this. */
#define SURE_ADVICE (128 * KIB)

enum {
    SLOW_STEP_US = 25
};

static struct rusage thread_usage(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage;
}

static long count_waits(void)
{
    struct rusage usage = thread_usage();
    return usage.ru_majflt + usage.ru_inblock + usage.ru_nvcsw;
}

void file_read_blocking(struct file_read *read)
{
    ssize_t count = file_read_at(read->fd, read->destination, read->size, read->offset);
    read->result = count < 0 ? (int)count : count < read->size ? -ENODATA : 0;
}

struct stepping {
    struct cold_detector *cold;
    bool (*step)(void *context);
    void *context;
};

static void step_until_cold(void *context)
{
    const struct stepping *stepping = context;
    long waits_before = count_waits();
    int64_t started_us = clock_us();
    for (bool goes_on = true; goes_on;) {
        goes_on = stepping->step(stepping->context);
        int64_t ended_us = clock_us();
        if (ended_us - started_us > SLOW_STEP_US && count_waits() != waits_before) {
            cold_detector_note_miss(stepping->cold, 1);
            return;
        }
        started_us = ended_us;
    }
}

void file_read_in_steps(struct read_engine *engine, bool (*step)(void *context), void *context)
{
    if (!read_engine_is_cold(engine))
        engine->guard(step_until_cold, &(struct stepping){&engine->cold, step, context});
}

struct resident_copy {
    struct file_read *reads;
    size_t count;
    size_t next;
    size_t taken;         /* of the next read's bytes */
    volatile size_t done; /* read after a bus error */
    struct multicopy multicopy;
};

/* Fills the lanes once, or makes one read of a file that is not mapped. */
static bool copy_step(void *context)
{
    struct resident_copy *copy = context;
    for (bool is_over = false; !is_over && copy->next < copy->count;) {
        struct file_read *read = &copy->reads[copy->next];
        read->result = 0;
        if (!read->mapped)
            file_read_blocking(read);
        is_over = !read->mapped ||
                  (read->size > 0 &&
                   multicopy_step(&copy->multicopy, read->mapped + copy->taken,
                                  read->destination + copy->taken, read->size - copy->taken));
        copy->taken += read->mapped ? MULTICOPY_STEP : read->size;
        if (copy->taken >= read->size) {
            copy->next++;
            copy->taken = 0;
        }
    }
    if (copy->next == copy->count)
        multicopy_flush(&copy->multicopy);
    if (copy->multicopy.count == 0)
        copy->done = copy->next;
    return copy->next < copy->count;
}

size_t file_read_resident(struct read_engine *engine, struct file_read *reads, size_t count,
                          bool bypasses_caches)
{
    struct resident_copy copy = {
        .reads = reads, .count = count, .multicopy.bypasses_caches = bypasses_caches};
    if (count > 0)
        file_read_in_steps(engine, copy_step, &copy);
    return copy.done;
}

static int compare_positions(const void *left, const void *right)
{
    const struct file_read *a = left;
    const struct file_read *b = right;
    return a->fd != b->fd ? COMPARE(a->fd, b->fd) : COMPARE(a->offset, b->offset);
}

/* Sorts the reads into `spans`, with neighbours as one. Returns how many that leaves. */
static size_t merge_neighbours(const struct file_read *reads, size_t count, struct file_read *spans)
{
    memcpy(spans, reads, count * sizeof(*spans));
    qsort(spans, count, sizeof(*spans), compare_positions);
    struct file_read *last = spans;
    for (const struct file_read *next = spans + 1; next < spans + count; next++) {
        uint64_t end = MAX(last->offset + last->size, next->offset + next->size);
        if (next->fd == last->fd && next->offset <= last->offset + last->size + LARGEST_GAP &&
            end - last->offset <= MAX(LARGEST_SPAN, last->size))
            last->size = (uint32_t)(end - last->offset);
        else
            *++last = *next;
    }
    return (size_t)(last - spans) + 1;
}

struct advice {
    const struct ring_operations *ring; /* NULL: it is all given here and now */
    size_t count;
    struct file_read spans[FILE_READ_GROUP_LIMIT];
};

/* The first is always given by this thread, which so learns whether the kernel had to read. */
static void give_advice(struct advice *advice)
{
    for (size_t i = 0; i < advice->count; i++) {
        const struct file_read *span = &advice->spans[i];
        posix_fadvise(span->fd, (off_t)span->offset, span->size, POSIX_FADV_WILLNEED);
        if (i == 0 && advice->ring && advice->count > 1)
            i += advice->ring->advise(span + 1, advice->count - 1);
    }
    advice->count = 0;
}

/* A device that takes much gets large requests, and for it the later steps find nothing to do. */
static void advise_spans(const struct ring_operations *ring, const struct file_read *reads,
                         size_t count)
{
    struct file_read spans[FILE_READ_GROUP_LIMIT];
    struct advice advice;
    advice.ring = ring;
    advice.count = 0;
    count = count > 0 ? merge_neighbours(reads, count, spans) : 0;
    for (const struct file_read *span = spans; span < spans + count; span++) {
        for (uint64_t done = 0; done < span->size; done += SURE_ADVICE) {
            uint64_t end = MIN(round_up(done + 1, LARGEST_SPAN), span->size);
            advice.spans[advice.count++] = (struct file_read){
                .fd = span->fd, .size = (uint32_t)(end - done), .offset = span->offset + done};
            if (advice.count == COUNT_OF(advice.spans))
                give_advice(&advice);
        }
    }
    give_advice(&advice);
}

void file_read_advise(struct read_engine *engine, const struct file_read *reads, size_t count)
{
    size_t urgent = 0;
    while (urgent < count && reads[urgent].destination)
        urgent++;
    long blocks_before = thread_usage().ru_inblock;
    advise_spans(NULL, reads, urgent);
    advise_spans(engine->ring, reads + urgent, count - urgent);
    if (thread_usage().ru_inblock != blocks_before)
        cold_detector_note_miss(&engine->cold, 1);
}

/* The ring also overlaps the reads of a file system that takes no advice. Whatever it does not
 * deliver whole is read again, so short and failed reads need no other path. */
void file_read_group(struct read_engine *engine, struct file_read *reads, size_t count)
{
    size_t done = file_read_resident(engine, reads, count, false);
    reads += done;
    count -= done;
    bool used_ring = count > 1 && engine->ring && engine->ring->read(reads, count);
    if (count > 1 && !used_ring)
        file_read_advise(engine, reads, count);
    uint64_t bytes = 0;
    for (struct file_read *read = reads; read < reads + count; read++) {
        if (!used_ring || read->result < 0)
            file_read_blocking(read);
        bytes += read->size;
    }
    cold_detector_note_reads(&engine->cold, count, bytes);
}
