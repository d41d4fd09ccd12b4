#include "cli/doctor/probes.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory_limit.h"
#include "base/number.h"

#define BATCH_BYTES (32.0 * MIB)
#define WATCH_SHARE 0.1 /* of the time */

enum {
    LOOKS_AT_IDLE_MOUNT = 3,
    MOST_LOOKS_AT_JOB = 10,
    ENOUGH_READS_OF_JOB = 512,
    COPY_FILE_LIMIT = 4096,
    FEWEST_SWEEP_STEPS = 5,
    GRACE_SECONDS = 5,
};

/* Each test's share of the time. A step of the sweep has a share of TEST_SWEEP's. */
static const double time_shares[] = {
    [TEST_FIRST] = 0.22,       [TEST_REPEAT] = 0.06,  [TEST_FILES] = 0.06,
    [TEST_FILES_AGAIN] = 0.03, [TEST_COPYING] = 0.06, [TEST_COPY_COLD] = 0.04,
    [TEST_COPY_WARM] = 0.03,   [TEST_STEADY] = 0.15,  [TEST_SWEEP] = 0.35,
};

struct prober {
    struct probes *probes;
    struct workload workload;
    double seconds;
    int64_t start_us;
    unsigned sweep_steps;
    size_t next_unread; /* a position among the names */
};

/* A private directory that goes away however this process ends, even by SIGKILL. */
struct scratch {
    char *path;
    pid_t remover; /* a process that waits for `pipe_fd` to close */
    int pipe_fd;
};

__attribute__((noreturn)) static void remove_when_closed(int pipe_fd, const char *path)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    char nothing;
    while (read(pipe_fd, &nothing, 1) > 0)
        continue;
    _exit(file_remove_tree(path) < 0);
}

static int scratch_create(struct scratch *scratch, struct error *error)
{
    const char *parent = file_temporary_directory();
    scratch->path = file_join(parent, "batchfs-doctor.XXXXXX");
    if (!scratch->path || !mkdtemp(scratch->path))
        return error_system(error, -errno, "%s", parent);
    int ends[2] = {-1, -1};
    scratch->remover = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (scratch->remover == 0) {
        close(ends[1]);
        remove_when_closed(ends[0], scratch->path);
    }
    int result = scratch->remover < 0 ? error_system(error, -errno, "starting a process") : 0;
    if (result < 0)
        rmdir(scratch->path);
    cleanup_close(&ends[0]);
    scratch->pipe_fd = ends[1];
    return result;
}

static void cleanup_scratch_remove(struct scratch *scratch)
{
    if (scratch->remover != 0)
        cleanup_close(&scratch->pipe_fd);
    if (scratch->remover > 0)
        TEMP_FAILURE_RETRY(waitpid(scratch->remover, NULL, 0));
    free(scratch->path);
}

static int run_test(struct prober *prober, enum test test, struct trial_plan plan,
                    struct error *error)
{
    log_progress("testing: %.0f s of about %.0f", (double)(clock_us() - prober->start_us) / 1e6,
                 prober->seconds);
    plan.readers = MAX(plan.readers, 1);
    plan.seconds = prober->seconds * time_shares[MIN(test, TEST_SWEEP)] /
                   (test < TEST_SWEEP ? 1 : prober->sweep_steps);
    plan.limit_us = prober->start_us + (int64_t)((2 * prober->seconds + GRACE_SECONDS) * 1e6);
    TRY(trial_run(&prober->workload, &plan, &prober->probes->trials[test], error));
    prober->probes->ran_out_of_time = clock_us() >= plan.limit_us;
    return 0;
}

bool probes_began_cold(const struct probes *probes)
{
    const struct trial *first = &probes->trials[TEST_FIRST];
    if (mount_stats_share(&first->work, TIER_PEER) > 0.05)
        return true;
    if (probes->mount.source.is_remote)
        return first->work.totals[TOTAL_SOURCE_BYTES] > 0.05 * first->bytes;
    if (first->work.totals[TOTAL_DISK_READ_BYTES] > 0.25 * first->bytes)
        return true;
    /* Decompression, or a network file system, shows in no disk's counts. */
    bool had_cause = probes->mount.source.is_compressed ||
                     (first->cpu_seconds < 0.1 * first->seconds && first->seconds > 0.2);
    return had_cause && trial_rate(&probes->trials[TEST_REPEAT]) > 4 * trial_rate(first);
}

bool probes_cache_warmed(const struct trial *earlier, const struct trial *later)
{
    return later->work.source.is_remote && mount_stats_share(&later->work, TIER_SOURCE) <
                                               0.7 * mount_stats_share(&earlier->work, TIER_SOURCE);
}

const struct trial *probes_fastest_step(const struct probes *probes)
{
    const struct trial *fastest = &probes->trials[TEST_SWEEP];
    for (enum test test = TEST_SWEEP; test < TEST_COUNT; test++) {
        if (trial_rate(&probes->trials[test]) > trial_rate(fastest))
            fastest = &probes->trials[test];
    }
    return fastest;
}

const struct trial *probes_step_for(const struct probes *probes, double rate)
{
    for (enum test test = TEST_SWEEP; test < TEST_COUNT; test++) {
        if (trial_rate(&probes->trials[test]) >= rate)
            return &probes->trials[test];
    }
    return probes_fastest_step(probes);
}

/* The first pass leaves most of a large dataset unread, for the later tests. */
static int test_passes(struct prober *prober, struct error *error)
{
    const struct trial *trials = prober->probes->trials;
    size_t count = prober->workload.names.count;
    struct trial_plan plan = {.count =
                                  MAX(count / 3, MIN(count, 16 * prober->workload.batch_size))};
    TRY(run_test(prober, TEST_FIRST, plan, error));
    prober->next_unread = plan.count = trials[TEST_FIRST].taken;
    plan.loops = true;
    TRY(run_test(prober, TEST_REPEAT, plan, error));

    plan = (struct trial_plan){.mode = MODE_FILES, .count = plan.count};
    TRY(run_test(prober, TEST_FILES, plan, error));
    plan.count = trials[TEST_FILES].taken;
    plan.loops = true;
    return run_test(prober, TEST_FILES_AGAIN, plan, error);
}

static int test_local_copy(struct prober *prober, struct error *error)
{
    struct trial *trials = prober->probes->trials;
    AUTO(scratch_remove) struct scratch scratch = {0};
    if (scratch_create(&scratch, error) < 0) {
        slice_escape(error->message, trials[TEST_COPYING].failure, sizeof(trials->failure));
        return 0;
    }
    prober->workload.copy_directory = scratch.path;
    struct trial_plan plan = {.mode = MODE_COPYING,
                              .count = MIN(trials[TEST_FILES].taken, COPY_FILE_LIMIT)};
    TRY(run_test(prober, TEST_COPYING, plan, error));
    plan =
        (struct trial_plan){.mode = MODE_FROM_COPY, .count = (size_t)trials[TEST_COPYING].samples};
    TRY(run_test(prober, TEST_COPY_COLD, plan, error));
    plan.count = trials[TEST_COPY_COLD].taken;
    plan.loops = true;
    return run_test(prober, TEST_COPY_WARM, plan, error);
}

/* Reads as a job would go on. A dataset that cannot stay cached goes round in epochs. One that can
 * gives `share` new samples while they last, and else those of the first pass. */
static int test_as_a_job(struct prober *prober, enum test test, unsigned readers, size_t share,
                         struct error *error)
{
    const struct probes *probes = prober->probes;
    struct trial_plan plan = {.readers = readers, .first = prober->next_unread, .count = share};
    plan.loops = !probes_dataset_fits(probes) || !probes->sweep_is_of_new_samples;
    if (!probes_dataset_fits(probes)) {
        plan.count = prober->workload.names.count;
    } else if (plan.loops) {
        plan.first = 0;
        plan.count = probes->trials[TEST_FIRST].taken;
    }
    TRY(run_test(prober, test, plan, error));
    prober->next_unread += probes->trials[test].taken;
    return 0;
}

static int test_steady_reading(struct prober *prober, struct error *error)
{
    struct probes *probes = prober->probes;
    /* The unread samples are shared out by readers, and the steady test counts for the most. */
    size_t most_readers = (size_t)1 << (prober->sweep_steps - 1);
    size_t each = (prober->workload.names.count - prober->next_unread) / (3 * most_readers);
    probes->sweep_is_of_new_samples =
        !probes_dataset_fits(probes) ||
        (probes_began_cold(probes) && each >= 2 * prober->workload.batch_size);
    TRY(test_as_a_job(prober, TEST_STEADY, 1, each * most_readers, error));
    for (unsigned step = 0; step < prober->sweep_steps; step++)
        TRY(test_as_a_job(prober, TEST_SWEEP + step, 1U << step, each << step, error));

    /* A cache fills ahead of its readers, so new samples may have been in it all the same. */
    if (probes_dataset_fits(probes) &&
        probes_cache_warmed(&probes->trials[TEST_FIRST], probes_fastest_step(probes)))
        probes->sweep_is_of_new_samples = false;
    return 0;
}

static void choose_sizes(struct prober *prober)
{
    struct probes *probes = prober->probes;
    const struct mount_stats *mount = &probes->mount;
    double fitting = BATCH_BYTES / MAX(ratio(mount->source.bytes, mount->source.files), 1);
    probes->batch_size = prober->workload.batch_size =
        MIN((size_t)MIN(MAX(fitting, 1), LARGEST_BATCH), prober->workload.names.count);

    cpu_set_t allowed;
    bool is_known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
    probes->processors = is_known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    prober->sweep_steps = FEWEST_SWEEP_STEPS;
    while (prober->sweep_steps < MOST_SWEEP_STEPS &&
           1U << prober->sweep_steps <= probes->processors)
        prober->sweep_steps++;
}

/* A mount of local compressed data opens its disk tier only when it first needs it. */
static void find_cache_capacity(struct probes *probes)
{
    const struct mount_stats *mount = &probes->mount;
    double disk = MAX(mount->tiers[TIER_DISK].capacity,
                      probes->trials[TEST_FIRST].work.tiers[TIER_DISK].capacity);
    double page_cache = 0.8 * (double)memory_limit();
    probes->cache_capacity = MAX(mount->tiers[TIER_RAM].capacity, disk);
    if (!mount->source.is_remote && !mount->source.is_compressed)
        probes->cache_capacity = MAX(probes->cache_capacity, page_cache);
}

/* The counts since mounting would not do, as they include the indexing and earlier jobs. */
static int watch_job(struct prober *prober, struct error *error)
{
    struct probes *probes = prober->probes;
    struct mount_stats later;
    if (!probes->mount.source.is_remote)
        return 0;
    /* A job's requests come before its reads, and in bursts, so a glimpse of it would mislead. */
    const double *totals = probes->job.totals;
    for (int looks = 1; looks <= MOST_LOOKS_AT_JOB; looks++) {
        poll(NULL, 0, (int)(1000 * WATCH_SHARE * prober->seconds));
        TRY(mount_stats_read(prober->workload.mountpoint, &later, error));
        probes->job = mount_stats_since(&probes->mount, &later);
        double reads = totals[TOTAL_SAMPLES] + totals[TOTAL_FILES];
        bool is_idle = reads + totals[TOTAL_SOURCE_REQUESTS] + totals[TOTAL_SOURCE_BYTES] == 0;
        if ((is_idle && looks >= LOOKS_AT_IDLE_MOUNT) || reads >= ENOUGH_READS_OF_JOB)
            break;
    }
    return 0;
}

static int run_tests(struct prober *prober, struct error *error)
{
    const char *mountpoint = prober->workload.mountpoint;
    TRY(mount_stats_read(mountpoint, &prober->probes->mount, error));
    TRY(watch_job(prober, error));
    TRY(sample_list_choose(mountpoint, &prober->workload.names, error));
    choose_sizes(prober);
    prober->start_us = clock_us();
    TRY(test_passes(prober, error));
    find_cache_capacity(prober->probes);
    TRY(test_local_copy(prober, error));
    return test_steady_reading(prober, error);
}

int probes_run(const char *mountpoint, double seconds, struct probes *probes, struct error *error)
{
    struct prober prober = {
        .probes = probes, .workload.mountpoint = mountpoint, .seconds = seconds};
    int result = run_tests(&prober, error);
    log_progress_end();
    sample_list_release(&prober.workload.names);
    return result;
}
