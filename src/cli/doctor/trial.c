#include "cli/doctor/trial.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/number.h"
#include "cli/control_file.h"
#include "client/request.h"

#define COPY_BYTE_LIMIT (256 * MIB)
#define VERY_LARGE (64 * MIB)
#define STALL_FACTOR 5
#define SHORTEST_STALL_SECONDS 0.05

enum {
    NEIGHBOURS = 7 /* on each side */
};

struct trial_reader {
    const struct workload *workload;
    enum read_mode mode;
    int fd; /* the control file, or the directory of the files */
    int64_t deadline_us;
    uint64_t bytes;
    struct buffer manifest;
    struct buffer chunk;
};

/* What it opens lasts as long as the reader's process. */
static int reader_start(struct trial_reader *reader, struct error *error)
{
    const struct workload *workload = reader->workload;
    if (buffer_resize(&reader->chunk, MIB) < 0)
        return error_no_memory(error);
    if (reader->mode == MODE_BATCHES)
        return reader->fd = control_file_open(workload->mountpoint, BATCHFS_CONTROL_PATH, error);
    const char *path =
        reader->mode == MODE_FROM_COPY ? workload->copy_directory : workload->mountpoint;
    reader->fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return reader->fd < 0 ? error_system(error, -errno, "%s", path) : 0;
}

/* Returns the fraction that was read, up to 1. Writes it to `copy` too, unless that is negative. */
static double drain(struct trial_reader *reader, int fd, uint64_t size, int copy)
{
    for (uint64_t done = 0; done < size;) {
        if (done > 0 && size > VERY_LARGE && copy < 0 && clock_us() > reader->deadline_us)
            return (double)done / (double)size;
        ssize_t count = file_read_at(fd, reader->chunk.data, MIN(size - done, MIB), done);
        if (count <= 0)
            return count < 0 ? (double)count : -EIO;
        if (copy >= 0)
            TRY(file_write_all(copy, reader->chunk.data, (size_t)count));
        done += (uint64_t)count;
        reader->bytes += (uint64_t)count;
    }
    return 1;
}

/* This and read_file return how many samples they read. A very large one is given up at the
 * deadline, and counts in part. */
static double read_batch(struct trial_reader *reader, const size_t *positions, size_t count,
                         struct error *error)
{
    const char *names[LARGEST_BATCH];
    for (size_t i = 0; i < count; i++)
        names[i] = sample_list_at(&reader->workload->names, positions[i]);
    struct buffer *manifest = &reader->manifest;
    struct batchfs_send answer;
    manifest->size = 0;
    TRY(control_file_relay(request_encode(manifest, NULL, names, NULL, count), error));
    TRY(control_file_relay(
        request_send(reader->fd, buffer_slice(manifest), BATCHFS_SEND_EXACT, 0, &answer), error));
    double fraction = drain(reader, reader->fd, answer.stream_size, -1);
    if (fraction < 0)
        return control_file_relay(request_explain(reader->fd, (int)fraction, "reading a batch"),
                                  error);
    return fraction * (double)count;
}

static double copy_file(struct trial_reader *reader, int fd, uint64_t size, const char *name)
{
    if (reader->bytes + size > COPY_BYTE_LIMIT)
        return -EFBIG;
    AUTO(free) char *path = file_join(reader->workload->copy_directory, name);
    AUTO(close) int copy = path ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    if (copy < 0)
        return -errno;
    TRY((int)drain(reader, fd, size, copy));
    sync_file_range(copy, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(copy, 0, 0, POSIX_FADV_DONTNEED);
    return 1;
}

static double read_file(struct trial_reader *reader, size_t position, struct error *error)
{
    char number[24];
    snprintf(number, sizeof(number), "%zu", position);
    const char *name = sample_list_at(&reader->workload->names, position);
    AUTO(close)
    int fd = openat(reader->fd, reader->mode == MODE_FROM_COPY ? number : name, O_RDONLY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_system(error, -errno, "%s", name);
    uint64_t size = (uint64_t)status.st_size;
    double fraction = reader->mode == MODE_COPYING ? copy_file(reader, fd, size, number)
                                                   : drain(reader, fd, size, -1);
    return fraction < 0 ? error_system(error, (int)fraction, "%s", name) : fraction;
}

/* Shared with the readers. Each writes only its own totals and the timings that it has taken. */
struct trial_shared {
    int64_t start_us;
    atomic_size_t taken, timed, failures;
    struct {
        double samples, bytes, end;
    } totals[MOST_READERS];
    struct trial trial;
};

struct reader_group {
    const struct workload *workload;
    const struct trial_plan *plan;
    struct trial_shared *shared;
    int start_pipe[2]; /* closes to start the readers together */
    int exit_pipe[2];  /* closes when the last has gone */
    unsigned count;
    pid_t readers[MOST_READERS];
};

static double seconds_since(int64_t start_us)
{
    return (double)(clock_us() - start_us) / 1e6;
}

static void note_failure(struct trial_shared *shared, const struct error *error)
{
    if (shared->failures++ == 0)
        slice_escape(error->message, shared->trial.failure, sizeof(shared->trial.failure));
}

/* Returns how many positions this reader is to read next. */
static size_t take_positions(const struct reader_group *group, size_t positions[LARGEST_BATCH])
{
    const struct trial_plan *plan = group->plan;
    size_t wanted = plan->mode == MODE_BATCHES ? group->workload->batch_size : 1;
    size_t start = atomic_fetch_add(&group->shared->taken, wanted);
    size_t count = plan->loops ? wanted : MIN(wanted, plan->count - MIN(start, plan->count));
    for (size_t i = 0; i < count; i++)
        positions[i] = plan->first + (start + i) % plan->count;
    return count;
}

static void read_until_deadline(const struct reader_group *group, struct trial_reader *reader)
{
    struct trial_shared *shared = group->shared;
    reader->deadline_us = shared->start_us + (int64_t)(group->plan->seconds * 1e6);
    size_t positions[LARGEST_BATCH];
    struct error error;
    for (size_t count; (count = take_positions(group, positions)) > 0;) {
        int64_t began_us = clock_us();
        double samples = reader->mode == MODE_BATCHES ? read_batch(reader, positions, count, &error)
                                                      : read_file(reader, positions[0], &error);
        if (samples < 0)
            note_failure(shared, &error);
        /* A copy must have no gaps. */
        if (samples < 0 && reader->mode == MODE_COPYING)
            return;
        double end = seconds_since(shared->start_us);
        shared->totals[group->count].samples += MAX(samples, 0);
        shared->totals[group->count].bytes = (double)reader->bytes;
        shared->totals[group->count].end = end;
        size_t slot = samples > 0 ? shared->timed++ : MOST_TIMINGS;
        if (slot < MOST_TIMINGS)
            shared->trial.timings[slot] =
                (struct timing){(float)end, (float)seconds_since(began_us), (float)samples};
        if (end >= group->plan->seconds)
            return;
    }
}

__attribute__((noreturn)) static void reader_main(const struct reader_group *group)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(group->start_pipe[1]);
    struct trial_reader reader = {.workload = group->workload, .mode = group->plan->mode};
    struct error error;
    char nothing;
    if (reader_start(&reader, &error) < 0)
        note_failure(group->shared, &error);
    else if (read(group->start_pipe[0], &nothing, 1) == 0)
        read_until_deadline(group, &reader);
    _exit(EXIT_SUCCESS);
}

/* Returns whether they all finished in time. */
static bool start_and_wait(struct reader_group *group)
{
    close(take_fd(&group->exit_pipe[1]));
    group->shared->start_us = clock_us();
    close(take_fd(&group->start_pipe[1]));
    struct pollfd exit_pipe = {.fd = group->exit_pipe[0], .events = POLLIN};
    int64_t timeout_ms = (group->plan->limit_us - clock_us()) / 1000 + 1;
    return TEMP_FAILURE_RETRY(poll(&exit_pipe, 1, (int)MAX(timeout_ms, 0))) == 1;
}

static void reap_readers(struct reader_group *group)
{
    for (unsigned i = 0; i < group->count; i++)
        kill(group->readers[i], SIGKILL);
    for (unsigned i = 0; i < group->count; i++) {
        struct rusage usage = {0};
        TEMP_FAILURE_RETRY(wait4(group->readers[i], NULL, 0, &usage));
        group->shared->trial.cpu_seconds +=
            (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
            (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    }
    for (size_t i = 0; i < 2; i++) {
        cleanup_close(&group->start_pipe[i]);
        cleanup_close(&group->exit_pipe[i]);
    }
}

static int run_readers(struct reader_group *group)
{
    if (pipe2(group->start_pipe, O_CLOEXEC) < 0 || pipe2(group->exit_pipe, O_CLOEXEC) < 0)
        return -errno;
    while (group->count < group->plan->readers) {
        pid_t child = fork();
        if (child < 0)
            return -errno;
        if (child == 0)
            reader_main(group);
        group->readers[group->count++] = child;
    }
    if (!start_and_wait(group))
        group->shared->trial.seconds = seconds_since(group->shared->start_us);
    return 0;
}

static void add_up(const struct reader_group *group, struct trial *trial)
{
    const struct trial_shared *shared = group->shared;
    *trial = shared->trial;
    trial->readers = group->count;
    trial->taken = group->plan->loops ? shared->taken : MIN(shared->taken, group->plan->count);
    trial->failures = shared->failures;
    trial->timing_count = MIN(shared->timed, MOST_TIMINGS);
    float idle = trial->timings[0].end - trial->timings[0].seconds;
    for (size_t i = 0; i < trial->timing_count; i++)
        trial->timings[i].end -= idle;
    for (unsigned i = 0; i < group->count; i++) {
        trial->samples += shared->totals[i].samples;
        trial->bytes += shared->totals[i].bytes;
        trial->seconds = MAX(trial->seconds, shared->totals[i].end);
    }
}

int trial_run(const struct workload *workload, const struct trial_plan *plan, struct trial *trial,
              struct error *error)
{
    if (plan->count == 0 || clock_us() >= plan->limit_us)
        return 0;
    struct mount_stats before;
    struct mount_stats after;
    TRY(mount_stats_read(workload->mountpoint, &before, error));
    struct reader_group group = {
        .workload = workload, .plan = plan, .start_pipe = {-1, -1}, .exit_pipe = {-1, -1}};
    group.shared = mmap(NULL, sizeof(*group.shared), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (group.shared == MAP_FAILED)
        return error_no_memory(error);
    int result = run_readers(&group);
    reap_readers(&group);
    add_up(&group, trial);
    munmap(group.shared, sizeof(*group.shared));
    if (result < 0)
        return error_system(error, result, "starting readers");
    TRY(mount_stats_read(workload->mountpoint, &after, error));
    trial->work = mount_stats_since(&before, &after);
    trial->cpu_seconds += trial->work.totals[TOTAL_CPU];
    return 0;
}

static double duration(const struct trial *trial)
{
    return trial->timing_count > 0 ? trial->timings[trial->timing_count - 1].end : 0;
}

double trial_rate_between(const struct trial *trial, double from, double to)
{
    from *= duration(trial);
    to *= duration(trial);
    double samples = 0;
    for (size_t i = 0; i < trial->timing_count; i++) {
        const struct timing *timing = &trial->timings[i];
        double overlap = MIN(to, timing->end) - MAX(from, timing->end - timing->seconds);
        samples += timing->samples * ratio(MAX(overlap, 0), timing->seconds);
    }
    return ratio(samples, to - from);
}

static int compare_seconds(const void *a, const void *b)
{
    return COMPARE(*(const float *)a, *(const float *)b);
}

static double quantile(const struct timing *timings, size_t count, double fraction)
{
    if (count == 0)
        return 0;
    float seconds[MOST_TIMINGS];
    for (size_t i = 0; i < count; i++)
        seconds[i] = timings[i].seconds;
    qsort(seconds, count, sizeof(*seconds), compare_seconds);
    return seconds[MIN((size_t)(fraction * (double)count), count - 1)];
}

double trial_quantile(const struct trial *trial, double fraction)
{
    return quantile(trial->timings, trial->timing_count, fraction);
}

struct stalls trial_stalls(const struct trial *trial)
{
    struct stalls stalls = {0};
    for (size_t i = 0; i < trial->timing_count; i++) {
        double seconds = trial->timings[i].seconds;
        size_t first = i - MIN(i, NEIGHBOURS);
        size_t count = MIN(i + NEIGHBOURS + 1, trial->timing_count) - first;
        if (seconds >= SHORTEST_STALL_SECONDS &&
            seconds > STALL_FACTOR * quantile(trial->timings + first, count, 0.25)) {
            stalls.count++;
            stalls.share += ratio(seconds, duration(trial));
        }
    }
    return stalls;
}
