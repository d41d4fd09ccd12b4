#include "cli/doctor/diagnosis.h"

#include <stdio.h>

#include "base/number.h"
#include "cli/doctor/bottleneck.h"
#include "cli/doctor/timings.h"
#include "cli/doctor/wrap.h"

/* Above this, the copy through the kernel costs more than opening a file does. */
#define LARGE_SAMPLE (30.0 * KIB)

static bool reads_the_mount(enum test test)
{
    return test < TEST_COPYING || test > TEST_COPY_WARM;
}

/* Returns whether there were any. */
static bool report_failures(const struct probes *probes)
{
    const char *cause = NULL;
    size_t failures = 0;
    for (enum test test = 0; test < TEST_COUNT; test++) {
        const struct trial *trial = &probes->trials[test];
        if (reads_the_mount(test) && trial->failures > 0) {
            cause = cause ? cause : trial->failure;
            failures += trial->failures;
        }
    }
    if (cause)
        wrap_print("Reads fail, %s of them here, so the rates say little. The first: %s. "
                   "`batchfs refresh MOUNTPOINT` takes in a source that has changed, and "
                   "`batchfs verify SOURCE` names what is damaged.",
                   humanize_count((double)failures).text, cause);
    return cause != NULL;
}

/* Returns whether too little was measured to say more. */
static bool report_lateness(const struct probes *probes)
{
    if (probes->trials[TEST_SWEEP].samples == 0) {
        wrap_print("The source is stalled or very slow: time ran out with a read still "
                   "waiting. `--seconds` allows more, and `-o timeout=` sets how long a job "
                   "waits.");
        return true;
    }
    if (probes->ran_out_of_time)
        wrap_print("Time ran out among the reader counts. `--seconds` allows more.");
    return false;
}

static void report_need(const struct probes *probes, double need)
{
    const struct trial *step = probes_step_for(probes, need);
    const struct trial *first = &probes->trials[TEST_FIRST];
    const struct trial *repeat = &probes->trials[TEST_REPEAT];
    bool will_warm = probes_dataset_fits(probes) && probes_began_cold(probes);
    const struct trial *cold = probes->sweep_is_of_new_samples ? step : first;
    const struct trial *warm = will_warm && trial_rate(repeat) > trial_rate(step) ? repeat : step;
    const char *answer = trial_rate(warm) < need ? "Too slow" : "Fast enough";
    if (will_warm && trial_rate(cold) < need && trial_rate(warm) >= need)
        answer = "Fast enough only once cached";
    else
        warm = trial_rate(step) >= need ? step : warm;
    wrap_print("%s. The job needs %s samples a second, and the mount gives %s to %u reader%s.",
               answer, humanize_count(need).text, humanize_count(trial_rate(warm)).text,
               warm->readers, plural(warm->readers));
}

static void report_readers(const struct probes *probes)
{
    double most = trial_rate(probes_fastest_step(probes));
    double alone = trial_rate(&probes->trials[TEST_SWEEP]);
    const struct trial *enough = probes_step_for(probes, 0.85 * most);
    /* A cache that filled during the sweep would pass for a gain from readers. */
    if (probes->cache_capacity > 0 && probes_cache_warmed(&probes->trials[TEST_SWEEP], enough))
        return;
    const char *scope = probes->sweep_is_of_new_samples ? "" : " on cached data";
    if (trial_rate(enough) > 1.3 * alone)
        wrap_print("%u readers get %.1f times what one does%s. In PyTorch that is "
                   "`num_workers=%u`.",
                   enough->readers, ratio(trial_rate(enough), alone), scope, enough->readers);
    else
        wrap_print("More readers than one gain little%s.", scope);
}

static void report_start_up(const struct trial *first)
{
    double usual = timings_quantile(first, 0.5);
    double opening = first->timings[0].seconds;
    if (opening > 0.25 && opening > 5 * usual)
        wrap_print("Start-up is slow: the first batch took %s, and a usual one %s. Give the "
                   "job's first samples to `batchfs prefetch` while it starts.",
                   humanize_time(opening).text, humanize_time(usual).text);
    double early = timings_rate_between(first, 0, 1.0 / 3);
    double late = timings_rate_between(first, 2.0 / 3, 1);
    if (first->seconds > 1 && first->timing_count >= 30 && late < 0.5 * early &&
        timings_stalls(first).share < 0.1)
        wrap_print("The rate fell from %s to %s samples a second, as when a disk or a store "
                   "runs out of its burst. A longer run, with `--seconds`, shows where it "
                   "settles.",
                   humanize_count(early).text, humanize_count(late).text);
}

static const char *remedy_for_stalls(const struct probes *probes)
{
    const struct mount_stats *work = &probes->trials[TEST_STEADY].work;
    if (!work->source.is_remote || work->totals[TOTAL_SOURCE_REQUESTS] == 0)
        return "Look for other work on the disk or the processors.";
    if (!probes_dataset_fits(probes) && work->totals[TOTAL_HEDGES] == 0)
        return "No slow request was sent twice, which `-o hedge=on` allows.";
    return "Give the epoch's order to `batchfs prefetch`, which fetches ahead.";
}

static void report_stalls(const struct probes *probes)
{
    const struct trial *steady = &probes->trials[TEST_STEADY];
    struct stalls stalls = timings_stalls(steady);
    if (stalls.share < 0.2)
        return;
    wrap_print("Slow batches cost %.0f%% of the time: %zu of %s stalled, for up to %s. %s",
               100 * stalls.share, stalls.count, humanize_count((double)steady->timing_count).text,
               humanize_time(timings_quantile(steady, 1)).text, remedy_for_stalls(probes));
}

static void report_files(const struct trial *trials, double need)
{
    double files = trial_rate(&trials[TEST_FILES]);
    double gain = ratio(trial_rate(&trials[TEST_REPEAT]), files);
    if (gain > 2)
        wrap_print("A reader that opens each file gets %s samples a second%s; batches give "
                   "%.0f times that. Read through `batchfs.torch`, `.batchfs/epochs` or "
                   "`.batchfs/ctl`.",
                   humanize_count(files).text, files < need ? ", less than the job needs" : "",
                   gain);
}

static void report_copy(const struct trial *trials)
{
    const struct trial *repeat = &trials[TEST_REPEAT];
    if (trials[TEST_COPY_WARM].samples == 0)
        return;
    double gain = ratio(trial_rate(&trials[TEST_COPY_WARM]), trial_rate(repeat));
    bool was_cached =
        !repeat->work.source.is_remote || mount_stats_share(&repeat->work, TIER_SOURCE) < 0.05;
    if (gain < 1.2)
        wrap_print("A local copy would not beat the mount's repeat pass.");
    else if (was_cached && ratio(repeat->bytes, repeat->samples) > LARGE_SAMPLE)
        wrap_print("A local copy in memory is %.1f times as fast, since samples this large "
                   "are dear to pass through the kernel. `libbatchfs` reads them directly.",
                   gain);
    else
        wrap_print("A local copy in memory is %.1f times as fast.", gain);
}

static void report_other_readers(const struct trial *steady)
{
    if (steady->work.totals[TOTAL_SAMPLES] > 1.1 * (double)steady->taken)
        wrap_print("Others were reading the mount, and these rates are what they left.");
}

bool diagnosis_print(const struct probes *probes, double need)
{
    const struct trial *trials = probes->trials;
    puts("\nVerdict");
    if (report_failures(probes) || report_lateness(probes))
        return false;
    if (need > 0)
        report_need(probes, need);
    bottleneck_print(probes);
    report_stalls(probes);
    report_start_up(&trials[TEST_FIRST]);
    report_readers(probes);
    report_files(trials, need);
    report_copy(trials);
    report_other_readers(&trials[TEST_STEADY]);
    return true;
}
