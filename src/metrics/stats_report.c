#include <inttypes.h>
#include <stdio.h>

#include "base/counters.h"
#include "base/json.h"
#include "base/number.h"
#include "metrics/stats_snapshot.h"

enum {
    /* The histogram has a bound at each power of two between these, in microseconds. */
    FIRST_BOUND = 1 << 5,
    LAST_BOUND = 1 << 26,
    TOTAL_COUNT = 15,
};

static const struct {
    enum counter used;
    enum counter capacity;
} bounded_tiers[] = {
    [TIER_RAM] = {COUNTER_RAM_USED, COUNTER_RAM_CAPACITY},
    [TIER_DISK] = {COUNTER_DISK_USED, COUNTER_DISK_CAPACITY},
};

/* What both reports have under one name. */
struct totals {
    struct total {
        const char *name;
        const char *help;
        uint64_t value;
        bool is_time;
    } all[TOTAL_COUNT];
};

static struct totals totals_of(const struct stats_snapshot *figures)
{
    return (struct totals){{
        {"samples", "Samples given in batches.", figures->samples, false},
        {"sample_bytes", "Payload given in batches.", figures->sample_bytes, false},
        {"batches", "Batches read to their last sample.", figures->batches, false},
        {"files", "Opens of single files.", figures->files, false},
        {"file_bytes", "Bytes given to readers of single files.", figures->file_bytes, false},
        {"wait_seconds", "Time that readers spent waiting for reads.", figures->wait_us, true},
        {"errors", "Failures reported to readers.", figures->errors, false},
        {"cpu_seconds", "Processor time of the daemon.", figures->cpu_us, true},
        {"disk_read_bytes", "Bytes that the daemon read from disks.", figures->disk_read_bytes,
         false},
        {"source_requests", "Requests to a store, or reads of local files.",
         counters_get(COUNTER_SOURCE_REQUESTS), false},
        {"source_bytes", "Bytes taken from the source.", counters_get(COUNTER_SOURCE_BYTES), false},
        {"source_errors", "Requests that failed for good.", counters_get(COUNTER_SOURCE_ERRORS),
         false},
        {"retries", "Requests sent again after a failure.", counters_get(COUNTER_RETRIES), false},
        {"hedges", "Requests sent again for being slow.", counters_get(COUNTER_HEDGES), false},
        {"damaged_records", "Records of the disk tier that failed their hash.",
         counters_get(COUNTER_DAMAGED_RECORDS), false},
    }};
}

static double seconds(uint64_t microseconds)
{
    return (double)microseconds / 1e6;
}

static double percentile(const struct stats_snapshot *figures, unsigned percent)
{
    uint64_t rank = round_up(figures->batches * percent, 100) / 100;
    size_t bucket = 0;
    for (uint64_t seen = figures->latencies[0]; seen < rank;)
        seen += figures->latencies[++bucket];
    return seconds(MIN(stats_bucket_limit(bucket), figures->latency_max));
}

static json_t *json_count(uint64_t count)
{
    return json_integer((json_int_t)count);
}

static json_t *describe_tiers(void)
{
    json_t *tiers = json_object();
    for (size_t i = 0; i < TIER_COUNT; i++) {
        struct served served = counters_served((enum tier)i);
        json_t *tier = json_pack("{so,so}", "hits", json_count(served.hits), "bytes",
                                 json_count(served.bytes));
        if (i < COUNT_OF(bounded_tiers)) {
            json_object_set_new(tier, "used", json_count(counters_get(bounded_tiers[i].used)));
            json_object_set_new(tier, "capacity",
                                json_count(counters_get(bounded_tiers[i].capacity)));
        }
        json_object_set_new(tiers, tier_name((enum tier)i), tier);
    }
    return tiers;
}

static json_t *describe_source(const struct dataset *dataset)
{
    const struct source *source = dataset->submounts[0].source;
    const struct index_header *header = index_header(dataset->index);
    return json_pack("{so,sb,so,so,so,sb}", "name", json_of_bytes(slice_of(source->name)),
                     "is_remote", source_is_remote(source), "files", json_count(header->file_count),
                     "bytes", json_count(header->file_bytes), "objects",
                     json_count(index_object_count(dataset->index)), "compressed",
                     dataset->index->has_compressed_objects);
}

int stats_write_json(const struct dataset *dataset, struct buffer *text)
{
    struct stats_snapshot figures;
    stats_take(&figures);
    AUTO(json_decref)
    json_t *report = json_pack("{sf}", "uptime_seconds", seconds(figures.uptime_us));
    struct totals totals = totals_of(&figures);
    int failed = 0;
    for (const struct total *total = totals.all; total < totals.all + TOTAL_COUNT; total++)
        failed |= json_object_set_new(report, total->name,
                                      total->is_time ? json_real(seconds(total->value))
                                                     : json_count(total->value));
    failed |= json_object_set_new(
        report, "batch_latency_seconds",
        json_pack("{sf,sf,sf,sf}", "p50", percentile(&figures, 50), "p95", percentile(&figures, 95),
                  "p99", percentile(&figures, 99), "max", seconds(figures.latency_max)));
    failed |= json_object_set_new(report, "tiers", describe_tiers());
    failed |= json_object_set_new(report, "source", describe_source(dataset));
    AUTO(free) char *dumped = json_dumps(report, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    if (failed || !dumped)
        return -ENOMEM;
    TRY(buffer_append_string(text, dumped));
    return buffer_append(text, "\n", 1);
}

static void put_heading(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP batchfs_%s %s\n# TYPE batchfs_%s %s\n", name, help, name, type);
}

static void put_metric(FILE *out, const char *name, const char *type, const char *help,
                       double value)
{
    put_heading(out, name, type, help);
    fprintf(out, "batchfs_%s %.15g\n", name, value);
}

static void put_by_tier(FILE *out, const char *name, const char *type, const char *help,
                        const uint64_t *values, size_t count)
{
    put_heading(out, name, type, help);
    for (size_t i = 0; i < count; i++)
        fprintf(out, "batchfs_%s{tier=\"%s\"} %" PRIu64 "\n", name, tier_name((enum tier)i),
                values[i]);
}

static void put_tiers(FILE *out)
{
    uint64_t hits[TIER_COUNT];
    uint64_t bytes[TIER_COUNT];
    for (size_t i = 0; i < TIER_COUNT; i++) {
        struct served served = counters_served((enum tier)i);
        hits[i] = served.hits;
        bytes[i] = served.bytes;
    }
    put_by_tier(out, "tier_hits_total", "counter", "Ranges served.", hits, TIER_COUNT);
    put_by_tier(out, "tier_bytes_total", "counter", "Bytes served.", bytes, TIER_COUNT);

    uint64_t used[COUNT_OF(bounded_tiers)];
    uint64_t capacity[COUNT_OF(bounded_tiers)];
    for (size_t i = 0; i < COUNT_OF(bounded_tiers); i++) {
        used[i] = counters_get(bounded_tiers[i].used);
        capacity[i] = counters_get(bounded_tiers[i].capacity);
    }
    put_by_tier(out, "tier_used_bytes", "gauge", "What the tier holds.", used, COUNT_OF(used));
    put_by_tier(out, "tier_capacity_bytes", "gauge", "What the tier may hold.", capacity,
                COUNT_OF(capacity));
}

static void put_histogram(FILE *out, const struct stats_snapshot *figures)
{
    const char *name = "batch_latency_seconds";
    put_heading(out, name, "histogram", "Time that a reader waited for one batch.");
    uint64_t seen = 0;
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        uint64_t limit = stats_bucket_limit(i);
        seen += figures->latencies[i];
        if (limit >= FIRST_BOUND && limit <= LAST_BOUND && powerof2(limit))
            fprintf(out, "batchfs_%s_bucket{le=\"%.15g\"} %" PRIu64 "\n", name, seconds(limit),
                    seen);
    }
    fprintf(out, "batchfs_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, seen);
    fprintf(out, "batchfs_%s_sum %.15g\n", name, seconds(figures->latency_total));
    fprintf(out, "batchfs_%s_count %" PRIu64 "\n", name, seen);
}

static void put_metrics(FILE *out, const struct dataset *dataset)
{
    struct stats_snapshot figures;
    stats_take(&figures);
    put_metric(out, "uptime_seconds", "gauge", "Time since the start.", seconds(figures.uptime_us));
    struct totals totals = totals_of(&figures);
    for (const struct total *total = totals.all; total < totals.all + TOTAL_COUNT; total++) {
        char name[64];
        snprintf(name, sizeof(name), "%s_total", total->name);
        put_metric(out, name, "counter", total->help,
                   total->is_time ? seconds(total->value) : (double)total->value);
    }
    put_histogram(out, &figures);
    put_tiers(out);
    const struct index_header *header = index_header(dataset->index);
    put_metric(out, "dataset_version", "gauge", "The version served.", dataset->version.number);
    put_metric(out, "dataset_files", "gauge", "Files in it.", (double)header->file_count);
    put_metric(out, "dataset_bytes", "gauge", "Their size.", (double)header->file_bytes);
}

int stats_write_metrics(const struct dataset *dataset, struct buffer *text)
{
    AUTO(free) char *written = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&written, &size);
    if (!out)
        return -ENOMEM;
    put_metrics(out, dataset);
    bool failed = ferror(out);
    return fclose(out) != 0 || failed ? -ENOMEM : buffer_append(text, written, size);
}
