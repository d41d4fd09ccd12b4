#include "base/clock.h"
#include "base/lock.h"
#include "base/out_range.h"
#include "cache/fetch_state.h"
#include "cluster/peer_format.h"
#include "io/file_signature.h"

/* A reader's request stays small enough for several to share its wait. */
#define LARGEST_DEMAND MIB
#define LARGEST_REQUEST (4 * MIB)
#define LARGEST_GAP (64 * KIB)
/* A tar's padding and headers, pax's too. */
#define FRAMING_GAP (2 * KIB + 512)

/* Entries are in order of their starts, and may overlap. */
static void receive(struct request *request, uint64_t position, const char *data, size_t size)
{
    struct fetch *fetch = request->context;
    for (size_t i = fetch->first_unfilled;
         i < fetch->count && fetch->shares[i].start < position + size; i++) {
        const struct cache_entry *entry = fetch->shares[i].entry;
        struct out_range target = {entry->data, fetch->shares[i].start,
                                   fetch->shares[i].start + entry->size};
        out_range_put(&target, position, data, size);
        if (i == fetch->first_unfilled && target.end <= position + size)
            fetch->first_unfilled++;
    }
}

static void finish_entry(struct cache *cache, struct cache_entry *entry, int result,
                         const char *cause)
{
    entry->fetch = NULL;
    entry->state = result < 0 ? ENTRY_FAILED : ENTRY_READY;
    entry->failure = result;
    if (result < 0) {
        entry->cause = strdup(cause);
        entry->awaits_disk = false;
    } else {
        rate_meter_add(&cache->rate_meter, clock_ms(), entry->size);
    }
    if (entry->awaits_disk)
        writeback_queue(cache, entry);
    if (entry->is_awaited)
        pthread_cond_broadcast(&cache->changed);
    ram_tier_settle(&cache->ram, entry);
}

void fetch_end(struct fetch *fetch, int result, const char *cause)
{
    for (size_t i = 0; i < fetch->count; i++)
        finish_entry(fetch->cache, fetch->shares[i].entry, result, cause);
    source_unref(fetch->request.source);
    request_release(&fetch->request);
    free(fetch->path);
    free(fetch);
}

void fetch_from_source(struct fetch *fetch)
{
    for (size_t i = 0; i < fetch->count; i++)
        fetch->shares[i].entry->origin = TIER_SOURCE;
    fetch->is_started = true;
    fetch->executor->start(fetch->executor, &fetch->request);
}

static void finish(struct request *request)
{
    struct fetch *fetch = request->context;
    struct cache *cache = fetch->cache;
    const struct cache_entry *first = fetch->shares[0].entry;
    bool differs = request->result == 0 && fetch->checks_fingerprint &&
                   (request->found.size != first->size ||
                    signature_fingerprint_of(first->size, first->data) != fetch->fingerprint);

    LOCKED(&cache->mutex);
    if (differs && !fetch->is_second_try) {
        fetch->is_second_try = true;
        fetch->first_unfilled = 0;
        fetch_from_source(fetch);
        return;
    }
    int result =
        differs ? request_fail(request, -ESTALE, "changed since it was indexed") : request->result;
    fetch_end(fetch, result, request_cause(request));
}

/* NULL when memory has run out, and the entries have failed. */
static struct fetch *make_fetch(struct cache *cache, const struct object *object,
                                struct validator expected, const struct miss *misses, size_t count,
                                uint64_t end)
{
    AUTO(free) struct fetch *fetch = malloc(sizeof(*fetch) + count * sizeof(*fetch->shares));
    AUTO(free) char *path = strdup(object->path);
    if (!fetch || !path) {
        for (size_t i = 0; i < count; i++)
            finish_entry(cache, misses[i].entry, -ENOMEM, "out of memory");
        return NULL;
    }
    *fetch = (struct fetch){
        .request = source_request(object->source, REQUEST_RANGE, path),
        .cache = cache,
        .executor = object->source->executor,
        .checks_fingerprint = misses[0].version->is_fetched_whole,
        .fingerprint = object->fingerprint,
        .peer = misses[0].peer,
        .name = misses[0].peer ? peer_name(object) : (struct wide_hash){0},
        .object = misses[0].object,
        .count = count,
    };
    /* It may outlast the version that it was made for. */
    fetch->path = TAKE(path);
    source_ref(object->source);
    struct request *request = &fetch->request;
    request->priority = PRIORITY_BACKGROUND;
    request->offset = misses[0].offset;
    request->size = end - misses[0].offset;
    request->expected = expected;
    request->receive = receive;
    request->done = finish;
    request->context = fetch;
    for (size_t i = 0; i < count; i++) {
        fetch->shares[i].entry = misses[i].entry;
        fetch->shares[i].start = misses[i].offset - request->offset;
        misses[i].entry->fetch = fetch;
        request->priority = MIN(request->priority, misses[i].priority);
    }
    return TAKE(fetch);
}

static int compare_misses(const void *left, const void *right)
{
    const struct miss *a = left;
    const struct miss *b = right;
    bool a_is_idle = a->priority == PRIORITY_BACKGROUND;
    bool b_is_idle = b->priority == PRIORITY_BACKGROUND;
    if (a_is_idle != b_is_idle)
        return COMPARE(a_is_idle, b_is_idle);
    return a->object != b->object ? COMPARE(a->object, b->object) : COMPARE(a->offset, b->offset);
}

/* Beyond framing, a gap is worth no more bytes than the entry that it leads to. */
static bool continues(const struct miss *first, uint64_t end, const struct miss *next,
                      bool is_urgent)
{
    uint64_t gap = next->offset - MIN(next->offset, end);
    return first->peer == next->peer && first->version->key.low == next->version->key.low &&
           first->object == next->object &&
           (first->priority == PRIORITY_BACKGROUND) == (next->priority == PRIORITY_BACKGROUND) &&
           gap <= MAX(FRAMING_GAP, MIN(next->entry->size, LARGEST_GAP)) &&
           next->offset + next->entry->size - first->offset <=
               (is_urgent ? LARGEST_DEMAND : LARGEST_REQUEST);
}

/* A run of misses that share a request. */
struct run {
    size_t first;
    size_t count;
    uint64_t end;
    size_t rank; /* the earliest of its misses */
};

static int compare_runs(const void *a, const void *b)
{
    return COMPARE(((const struct run *)a)->rank, ((const struct run *)b)->rank);
}

static struct run take_run(const struct miss *misses, size_t first, size_t count)
{
    struct run run = {first, 0, misses[first].offset, SIZE_MAX};
    bool is_urgent = false;
    uint64_t bytes = 0;
    for (const struct miss *next = &misses[first]; first + run.count < count; next++, run.count++) {
        is_urgent |= next->priority == PRIORITY_DEMAND;
        if (run.count > 0 &&
            (!continues(&misses[first], run.end, next, is_urgent) ||
             (next->peer && (run.count == PEER_MOST_RANGES || bytes > LARGEST_REQUEST))))
            break;
        bytes += next->entry->size;
        run.end = MAX(run.end, next->offset + next->entry->size);
        run.rank = MIN(run.rank, next->rank);
    }
    return run;
}

/* Requests go out in the order in which their entries will be read. */
void fetch_start(struct cache *cache, struct object_catalog catalog,
                 struct object_versions *versions, struct miss *misses, size_t count)
{
    AUTO(free) struct run *runs = count > 0 ? malloc(count * sizeof(*runs)) : NULL;
    if (!runs) {
        for (size_t i = 0; i < count; i++)
            finish_entry(cache, misses[i].entry, -ENOMEM, "out of memory");
        return;
    }
    for (size_t i = 0; i < count; i++)
        misses[i].rank = i;
    qsort(misses, count, sizeof(*misses), compare_misses);
    size_t run_count = 0;
    for (size_t first = 0; first < count; first += runs[run_count++].count)
        runs[run_count] = take_run(misses, first, count);
    qsort(runs, run_count, sizeof(*runs), compare_runs);
    struct fetch *for_peers = NULL;
    struct fetch **end = &for_peers;
    for (size_t i = 0; i < run_count; i++) {
        const struct miss *first = &misses[runs[i].first];
        struct object object = catalog.find(catalog.context, first->object);
        struct fetch *fetch = make_fetch(
            cache, &object, object_versions_validator(versions, first->object, first->version),
            first, runs[i].count, runs[i].end);
        if (fetch && fetch->peer) {
            *end = fetch;
            end = &fetch->next;
        } else if (fetch) {
            fetch_from_source(fetch);
        }
    }
    fetch_from_peers(cache, for_peers);
}

void fetch_promote(const struct cache_entry *entry)
{
    struct fetch *fetch = entry->fetch;
    if (fetch && fetch->is_started)
        fetch->executor->promote(fetch->executor, &fetch->request);
    else if (fetch)
        fetch->request.priority = PRIORITY_DEMAND;
}
