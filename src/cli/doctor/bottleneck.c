#include "cli/doctor/bottleneck.h"

#include <stdio.h>

#include "base/number.h"
#include "cli/doctor/wrap.h"

#define PREFETCH_ALL "`echo . | batchfs prefetch MOUNTPOINT --wait`"
#define PACK "`batchfs pack SOURCE DEST`"

/* A value for cache_size= that leaves room for the cache's own records. */
static struct human_text size_to_hold(double bytes)
{
    double mebibytes = 1.25 * bytes / MIB + 1;
    bool is_large = mebibytes >= 10 * KIB;
    struct human_text size;
    snprintf(size.text, sizeof(size.text), "%.0f%c", is_large ? mebibytes / KIB : mebibytes,
             is_large ? 'G' : 'M');
    return size;
}

static void explain_small_cache(const struct probes *probes)
{
    double bytes = probes->mount.source.bytes;
    wrap_print("The cache is too small. It holds %.0f%% of the dataset's %s, so every epoch "
               "%s the rest again. Mount with `-o cache=DIR,cache_size=%s`, on a fast disk.",
               100 * ratio(probes->cache_capacity, bytes), humanize_bytes(bytes).text,
               probes->mount.source.is_remote ? "fetches" : "expands", size_to_hold(bytes).text);
}

static bool is_of_small_objects(const struct probes *probes)
{
    const struct mount_stats *mount = &probes->mount;
    return mount->source.objects > mount->source.files / 2 &&
           ratio(mount->source.bytes, mount->source.files) < MIB;
}

static double share_retried(const struct probes *probes)
{
    double retries = 0;
    double requests = 0;
    for (enum test test = 0; test < TEST_COUNT; test++) {
        retries += probes->trials[test].work.totals[TOTAL_RETRIES];
        requests += probes->trials[test].work.totals[TOTAL_SOURCE_REQUESTS];
    }
    return ratio(retries, requests);
}

static void explain_requests(const struct probes *probes)
{
    const struct trial *first = &probes->trials[TEST_FIRST];
    double fetched = first->work.totals[TOTAL_SOURCE_BYTES];
    if (is_of_small_objects(probes))
        wrap_print("Each sample is an object, and costs a request of its own. " PACK
                   " makes shards, which a cache fills from in large requests.");
    if (!probes_dataset_fits(probes) && fetched > 3 * first->bytes)
        wrap_print("The mount fetched %.0f times the bytes that were read, and cannot keep "
                   "them. Mount with `-o fetch=samples`.",
                   ratio(fetched, first->bytes));

    const struct trial *fastest = probes_fastest_step(probes);
    const struct trial *busiest = probes->sweep_is_of_new_samples ? fastest : first;
    bool is_idle = busiest->cpu_seconds < 0.5 * probes->processors * busiest->seconds;
    const double *totals = busiest->work.totals;
    if (share_retried(probes) > 0.01)
        wrap_print("The store refused or dropped %.0f%% of the requests, which were sent "
                   "again. If it is throttling, lower `-o connections=`.",
                   100 * share_retried(probes));
    else if (is_idle && mount_stats_share(&busiest->work, TIER_SOURCE) > 0.25)
        wrap_print("The mount mostly waited for the store, which answered %s requests and %s "
                   "a second. If it and the network can give more, raise `-o connections=`.",
                   humanize_count(ratio(totals[TOTAL_SOURCE_REQUESTS], busiest->seconds)).text,
                   humanize_bytes(ratio(totals[TOTAL_SOURCE_BYTES], busiest->seconds)).text);
}

/* For a dataset that will stay cached. */
static void explain_first_epoch(const struct probes *probes, const char *limit, const char *remedy)
{
    const struct trial *trials = probes->trials;
    wrap_print("%s limits the first epoch: one reader gets %s samples a second, and %s once "
               "they are cached. All of the dataset fits. %s",
               limit, humanize_count(trial_rate(&trials[TEST_FIRST])).text,
               humanize_count(trial_rate(&trials[TEST_REPEAT])).text, remedy);
}

static void explain_store(const struct probes *probes)
{
    if (probes_dataset_fits(probes))
        explain_first_epoch(probes, "The store", PREFETCH_ALL " fetches it before the job.");
    else
        explain_small_cache(probes);
    explain_requests(probes);
}

static void explain_compression(const struct probes *probes)
{
    const char *remedy = PACK " makes plain shards, which need no expanding.";
    if (probes_dataset_fits(probes)) {
        explain_first_epoch(probes, "Expanding compressed data", remedy);
        return;
    }
    explain_small_cache(probes);
    wrap_print("The data is compressed. %s", remedy);
}

static void explain_disk(const struct probes *probes)
{
    const struct trial *trials = probes->trials;
    const struct trial *fastest = probes_fastest_step(probes);
    if (probes_dataset_fits(probes))
        explain_first_epoch(probes, "The source's disk",
                            PREFETCH_ALL " reads it in before the job.");
    else
        wrap_print("The source's disk limits every epoch, at %s a second, since the "
                   "dataset's %s cannot stay in memory.",
                   humanize_bytes(ratio(fastest->bytes, fastest->seconds)).text,
                   humanize_bytes(probes->mount.source.bytes).text);
    if (is_of_small_objects(probes))
        wrap_print("Each sample is a file that the mount must open. " PACK
                   " makes shards, which spare that.");
    double gain = ratio(trial_rate(&trials[TEST_COPY_COLD]), trial_rate(&trials[TEST_FIRST]));
    if (gain > 2)
        wrap_print("The disk of the local copy is %.0f times as fast as the source's. Put it "
                   "in front, with `-o cache=DIR,cache_size=%s`.",
                   gain, size_to_hold(probes->mount.source.bytes).text);
}

static void explain_processors(const struct probes *probes)
{
    const struct trial *fastest = probes_fastest_step(probes);
    wrap_print("The data is cached, so only processor time limits the mount. At %s samples a "
               "second, it and its readers kept %.1f of %u processors busy. More processors "
               "would raise it; a larger cache or a faster disk would not.",
               humanize_count(trial_rate(fastest)).text,
               MIN(ratio(fastest->cpu_seconds, fastest->seconds), probes->processors),
               probes->processors);
}

static void explain_cache_disk(const struct trial *first)
{
    wrap_print("The cache's disk limits the mount: one reader gets %s a second from it. Raise "
               "`-o ram_size=`, or put `-o cache=DIR` on a faster disk.",
               humanize_bytes(ratio(first->bytes, first->seconds)).text);
}

static void explain_peers(const struct trial *first)
{
    wrap_print("The peers and the network to them limit the mount: they gave %.0f%% of the "
               "first pass, at %s a second to one reader. Add machines to `-o peers=`, or "
               "keep more here with `-o cache=DIR,cache_size=SIZE`.",
               100 * mount_stats_share(&first->work, TIER_PEER),
               humanize_bytes(ratio(first->bytes, first->seconds)).text);
}

void bottleneck_print(const struct probes *probes)
{
    const struct trial *first = &probes->trials[TEST_FIRST];
    bool is_remote = probes->mount.source.is_remote;
    if (mount_stats_share(&first->work, TIER_PEER) > 0.5) {
        explain_peers(first);
    } else if (probes_dataset_fits(probes) && !probes_began_cold(probes)) {
        if (is_remote && first->work.totals[TOTAL_DISK_READ_BYTES] > 0.25 * first->bytes)
            explain_cache_disk(first);
        else
            explain_processors(probes);
    } else if (is_remote) {
        explain_store(probes);
    } else if (probes->mount.source.is_compressed) {
        explain_compression(probes);
    } else {
        explain_disk(probes);
    }
}
