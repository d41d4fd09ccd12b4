#include "cli/doctor/run.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/number.h"

/* Shared with the readers. Each writes only its own tally, and what it has claimed. */
struct board {
    int64_t start_us;
    atomic_size_t taken, timed, failures;
    struct {
        double samples, bytes, end;
    } tallies[MOST_READERS];
    struct trial trial;
};

struct crew {
    const struct patient *patient;
    const struct trial_plan *plan;
    struct board *board;
    int gate[2];     /* closes to start the readers together */
    int presence[2]; /* closes when the last has gone */
    unsigned count;
    pid_t readers[MOST_READERS];
};

static double seconds_since(int64_t start_us)
{
    return (double)(clock_us() - start_us) / 1e6;
}

static void note_failure(struct board *board, const struct error *error)
{
    if (board->failures++ == 0)
        slice_escape(error->message, board->trial.failure, sizeof(board->trial.failure));
}

/* Returns how many positions this reader is to read next. */
static size_t claim(const struct crew *crew, size_t positions[LARGEST_BATCH])
{
    const struct trial_plan *plan = crew->plan;
    size_t wanted = plan->way == WAY_BATCHES ? crew->patient->batch_size : 1;
    size_t start = atomic_fetch_add(&crew->board->taken, wanted);
    size_t count = plan->loops ? wanted : MIN(wanted, plan->count - MIN(start, plan->count));
    for (size_t i = 0; i < count; i++)
        positions[i] = plan->first + (start + i) % plan->count;
    return count;
}

static void read_until_deadline(const struct crew *crew, struct reading *reading)
{
    struct board *board = crew->board;
    reading->deadline_us = board->start_us + (int64_t)(crew->plan->seconds * 1e6);
    size_t positions[LARGEST_BATCH];
    struct error error;
    for (size_t count; (count = claim(crew, positions)) > 0;) {
        int64_t began_us = clock_us();
        double samples = reading_take(reading, positions, count, &error);
        if (samples < 0)
            note_failure(board, &error);
        /* A copy must have no gaps. */
        if (samples < 0 && reading->way == WAY_COPYING)
            return;
        double end = seconds_since(board->start_us);
        board->tallies[crew->count].samples += MAX(samples, 0);
        board->tallies[crew->count].bytes = (double)reading->bytes;
        board->tallies[crew->count].end = end;
        size_t slot = samples > 0 ? board->timed++ : MOST_TIMINGS;
        if (slot < MOST_TIMINGS)
            board->trial.timings[slot] =
                (struct timing){(float)end, (float)seconds_since(began_us), (float)samples};
        if (end >= crew->plan->seconds)
            return;
    }
}

__attribute__((noreturn)) static void be_reader(const struct crew *crew)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(crew->gate[1]);
    struct reading reading = {.patient = crew->patient, .way = crew->plan->way};
    struct error error;
    char nothing;
    if (reading_start(&reading, &error) < 0)
        note_failure(crew->board, &error);
    else if (read(crew->gate[0], &nothing, 1) == 0)
        read_until_deadline(crew, &reading);
    _exit(EXIT_SUCCESS);
}

/* Returns whether they all finished in time. */
static bool release_and_await(struct crew *crew)
{
    close(take_fd(&crew->presence[1]));
    crew->board->start_us = clock_us();
    close(take_fd(&crew->gate[1]));
    struct pollfd presence = {.fd = crew->presence[0], .events = POLLIN};
    int64_t patience_ms = (crew->plan->limit_us - clock_us()) / 1000 + 1;
    return TEMP_FAILURE_RETRY(poll(&presence, 1, (int)MAX(patience_ms, 0))) == 1;
}

static void dismiss(struct crew *crew)
{
    for (unsigned i = 0; i < crew->count; i++)
        kill(crew->readers[i], SIGKILL);
    for (unsigned i = 0; i < crew->count; i++) {
        struct rusage usage = {0};
        TEMP_FAILURE_RETRY(wait4(crew->readers[i], NULL, 0, &usage));
        crew->board->trial.cpu_seconds +=
            (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
            (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    }
    for (size_t i = 0; i < 2; i++) {
        cleanup_close(&crew->gate[i]);
        cleanup_close(&crew->presence[i]);
    }
}

static int work(struct crew *crew)
{
    if (pipe2(crew->gate, O_CLOEXEC) < 0 || pipe2(crew->presence, O_CLOEXEC) < 0)
        return -errno;
    while (crew->count < crew->plan->readers) {
        pid_t child = fork();
        if (child < 0)
            return -errno;
        if (child == 0)
            be_reader(crew);
        crew->readers[crew->count++] = child;
    }
    if (!release_and_await(crew))
        crew->board->trial.seconds = seconds_since(crew->board->start_us);
    return 0;
}

static void add_up(const struct crew *crew, struct trial *trial)
{
    const struct board *board = crew->board;
    *trial = board->trial;
    trial->readers = crew->count;
    trial->taken = crew->plan->loops ? board->taken : MIN(board->taken, crew->plan->count);
    trial->failures = board->failures;
    trial->timing_count = MIN(board->timed, MOST_TIMINGS);
    float idle = trial->timings[0].end - trial->timings[0].seconds;
    for (size_t i = 0; i < trial->timing_count; i++)
        trial->timings[i].end -= idle;
    for (unsigned i = 0; i < crew->count; i++) {
        trial->samples += board->tallies[i].samples;
        trial->bytes += board->tallies[i].bytes;
        trial->seconds = MAX(trial->seconds, board->tallies[i].end);
    }
}

int trial_run(const struct patient *patient, const struct trial_plan *plan, struct trial *trial,
              struct error *error)
{
    if (plan->count == 0 || clock_us() >= plan->limit_us)
        return 0;
    struct mount_stats before;
    struct mount_stats after;
    TRY(mount_stats_read(patient->mountpoint, &before, error));
    struct crew crew = {.patient = patient, .plan = plan, .gate = {-1, -1}, .presence = {-1, -1}};
    crew.board =
        mmap(NULL, sizeof(*crew.board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (crew.board == MAP_FAILED)
        return error_no_memory(error);
    int result = work(&crew);
    dismiss(&crew);
    add_up(&crew, trial);
    munmap(crew.board, sizeof(*crew.board));
    if (result < 0)
        return error_system(error, result, "starting readers");
    TRY(mount_stats_read(patient->mountpoint, &after, error));
    trial->work = mount_stats_since(&before, &after);
    trial->cpu_seconds += trial->work.totals[TOTAL_CPU];
    return 0;
}
