#include "cache/fetch.h"

#include "base/clock.h"
#include "base/lock.h"
#include "base/out_range.h"
#include "cache/writeback.h"
#include "io/file_signature.h"

/* A request that a reader waits for stays small, so that several run side by side. */
#define LARGEST_DEMAND MIB
#define LARGEST_REQUEST (4 * MIB)
#define LARGEST_GAP (64 * KIB)

/* A request to a source, and the entries that it fills unless a peer does so first. */
struct fetch {
    struct peer_fetch from_peer; /* first, so that it can be cast to the whole */
    struct request request;
    struct cache *cache;
    struct executor *executor;
    char *path;
    bool is_started;
    bool checks_size; /* since no stamp covers it */
    bool checks_fingerprint;
    bool is_second_try; /* one bad answer is not taken for a change */
    uint64_t object_size;
    uint64_t fingerprint;
    size_t first_unfilled;
    size_t count;
    struct cache_entry *entries[]; /* in order of their offsets; they may overlap */
};

static void receive(struct request *request, uint64_t position, const char *data, size_t size)
{
    struct fetch *fetch = request->context;
    uint64_t offset = request->offset + position;
    for (size_t i = fetch->first_unfilled;
         i < fetch->count && fetch->entries[i]->offset < offset + size; i++) {
        const struct cache_entry *entry = fetch->entries[i];
        struct out_range target = {entry->data, entry->offset, entry->offset + entry->size};
        out_range_put(&target, offset, data, size);
        if (i == fetch->first_unfilled && target.end <= offset + size)
            fetch->first_unfilled++;
    }
}

static void finish_entry(struct cache *cache, struct cache_entry *entry, int result,
                         const char *cause)
{
    struct ram_tier *ram = cache_ram(cache);
    entry->fetch = NULL;
    entry->state = result < 0 ? ENTRY_FAILED : ENTRY_READY;
    entry->failure = result;
    if (result < 0) {
        entry->cause = strdup(cause);
        entry->awaits_disk = false;
    } else {
        rate_meter_add(&ram->arrivals, clock_ms(), entry->size);
    }
    if (entry->awaits_disk)
        writeback_queue(cache_writeback(cache), entry);
    if (entry->is_awaited)
        pthread_cond_broadcast(&ram->changed);
    ram_tier_settle(ram, entry);
}

static void finish_fetch(struct fetch *fetch, int result, const char *cause)
{
    for (size_t i = 0; i < fetch->count; i++)
        finish_entry(fetch->cache, fetch->entries[i], result, cause);
    source_unref(fetch->request.source);
    request_release(&fetch->request);
    free(fetch->path);
    free(fetch);
}

static void ask_source(struct fetch *fetch)
{
    for (size_t i = 0; i < fetch->count; i++)
        fetch->entries[i]->origin = TIER_SOURCE;
    fetch->is_started = true;
    fetch->first_unfilled = 0;
    fetch->executor->start(fetch->executor, &fetch->request);
}

static void source_done(struct request *request)
{
    struct fetch *fetch = request->context;
    const struct cache_entry *first = fetch->entries[0];
    bool differs = request->result == 0 &&
                   ((fetch->checks_size && request->found.size != fetch->object_size) ||
                    (fetch->checks_fingerprint &&
                     signature_fingerprint_of(first->size, first->data) != fetch->fingerprint));

    LOCKED(&cache_ram(fetch->cache)->mutex);
    if (differs && !fetch->is_second_try) {
        fetch->is_second_try = true;
        ask_source(fetch);
        return;
    }
    int result =
        differs ? request_fail(request, -ESTALE, "changed since it was indexed") : request->result;
    finish_fetch(fetch, result, request_cause(request));
}

static void peer_done(struct peer_fetch *list)
{
    LOCKED(&cache_ram(((struct fetch *)list)->cache)->mutex);
    for (struct peer_fetch *next; list; list = next) {
        next = list->next;
        if (list->is_filled)
            finish_fetch((struct fetch *)list, 0, NULL);
        else
            ask_source((struct fetch *)list);
    }
}

/* Misses that share a request. */
struct miss_run {
    const struct miss *misses;
    size_t count;
    uint64_t end;
    enum priority priority; /* the highest among them */
    size_t rank;            /* the lowest */
};

static struct fetch *create_fetch(struct cache *cache, struct object_versions *versions,
                                  const struct miss_run *run)
{
    const struct miss *first = run->misses;
    struct object object = object_versions_object(versions, first->object);
    AUTO(free) struct fetch *fetch = malloc(sizeof(*fetch) + run->count * sizeof(void *));
    char *path = fetch ? strdup(object.path) : NULL;
    if (!path)
        return NULL;
    *fetch = (struct fetch){
        .request = source_request(object.source, REQUEST_RANGE, path),
        .cache = cache,
        .executor = object.source->executor,
        .path = path,
        .checks_size = first->version->is_fetched_whole || first->version->is_unsampled,
        .object_size = object.size,
        .checks_fingerprint = first->version->is_fetched_whole,
        .fingerprint = object.fingerprint,
        .count = run->count,
    };
    for (size_t i = 0; i < run->count; i++)
        fetch->entries[i] = run->misses[i].entry;
    /* The fetch may outlast the version that it was made for. */
    source_ref(object.source);
    struct request *request = &fetch->request;
    request->priority = run->priority;
    request->offset = first->entry->offset;
    request->size = run->end - request->offset;
    request->expected = object_versions_validator(versions, first->object, first->version);
    request->receive = receive;
    request->done = source_done;
    request->context = fetch;
    if (first->peer)
        fetch->from_peer = (struct peer_fetch){
            .peer = first->peer,
            .name = cache_peers(cache)->name(&object),
            .object = first->object,
            .stamp = request->expected.stamp,
            .is_background = run->priority == PRIORITY_BACKGROUND,
            .entries = fetch->entries,
            .count = run->count,
            .done = peer_done,
        };
    return TAKE(fetch);
}

static void fail_misses(struct cache *cache, const struct miss *misses, size_t count)
{
    LOCKED(&cache_ram(cache)->mutex);
    for (size_t i = 0; i < count; i++)
        finish_entry(cache, misses[i].entry, -ENOMEM, "out of memory");
}

/* A reader may have come to wait for one of the entries since they were listed. */
static void launch(struct fetch *fetch)
{
    LOCKED(&cache_ram(fetch->cache)->mutex);
    for (size_t i = 0; i < fetch->count; i++) {
        fetch->entries[i]->fetch = fetch;
        if (fetch->entries[i]->is_demanded)
            fetch->request.priority = PRIORITY_DEMAND;
    }
    if (!fetch->from_peer.peer)
        ask_source(fetch);
}

static bool is_background(const struct miss *miss)
{
    return miss->priority == PRIORITY_BACKGROUND;
}

static int compare_misses(const void *left, const void *right)
{
    const struct miss *a = left;
    const struct miss *b = right;
    if (is_background(a) != is_background(b))
        return COMPARE(is_background(a), is_background(b));
    return a->object != b->object ? COMPARE(a->object, b->object)
                                  : COMPARE(a->entry->offset, b->entry->offset);
}

static int compare_ranks(const void *a, const void *b)
{
    return COMPARE(((const struct miss_run *)a)->rank, ((const struct miss_run *)b)->rank);
}

/* Beyond framing, a gap is worth no more bytes than the entry that it leads to. */
static bool can_join(const struct miss_run *run, const struct miss *next)
{
    const struct miss *first = run->misses;
    const struct cache_entry *entry = next->entry;
    uint64_t gap = entry->offset - MIN(entry->offset, run->end);
    bool is_awaited = MIN(run->priority, next->priority) == PRIORITY_DEMAND;
    return first->peer == next->peer && first->version->key.low == next->version->key.low &&
           first->object == next->object && is_background(first) == is_background(next) &&
           gap <= MAX(FETCH_FRAMING_GAP, MIN(entry->size, LARGEST_GAP)) &&
           entry->offset + entry->size - first->entry->offset <=
               (is_awaited ? LARGEST_DEMAND : LARGEST_REQUEST);
}

static struct miss_run take_run(const struct miss *misses, size_t count)
{
    struct miss_run run = {.misses = misses, .priority = PRIORITY_BACKGROUND, .rank = SIZE_MAX};
    for (uint64_t bytes = 0; run.count < count; run.count++) {
        const struct miss *next = &misses[run.count];
        bool fills_peer_request =
            next->peer && (run.count == PEER_FETCH_MOST_ENTRIES || bytes > LARGEST_REQUEST);
        if (run.count > 0 && (fills_peer_request || !can_join(&run, next)))
            break;
        bytes += next->entry->size;
        run.end = MAX(run.end, next->entry->offset + next->entry->size);
        run.priority = MIN(run.priority, next->priority);
        run.rank = MIN(run.rank, next->rank);
    }
    return run;
}

struct peer_fetch *fetch_start(struct cache *cache, struct object_versions *versions,
                               struct miss *misses, size_t count)
{
    AUTO(free) struct miss_run *runs = count > 0 ? malloc(count * sizeof(*runs)) : NULL;
    if (!runs) {
        fail_misses(cache, misses, count);
        return NULL;
    }
    qsort(misses, count, sizeof(*misses), compare_misses);
    size_t run_count = 0;
    for (size_t first = 0; first < count; first += runs[run_count++].count)
        runs[run_count] = take_run(misses + first, count - first);
    qsort(runs, run_count, sizeof(*runs), compare_ranks);

    struct peer_fetch *for_peers = NULL;
    struct peer_fetch **end = &for_peers;
    for (const struct miss_run *run = runs; run < runs + run_count; run++) {
        struct fetch *fetch = create_fetch(cache, versions, run);
        if (!fetch) {
            fail_misses(cache, run->misses, run->count);
            continue;
        }
        if (run->misses->peer) {
            *end = &fetch->from_peer;
            end = &fetch->from_peer.next;
        }
        launch(fetch);
    }
    return for_peers;
}

void fetch_promote(struct cache_entry *entry)
{
    if (entry->is_demanded)
        return;
    entry->is_demanded = true;
    struct fetch *fetch = entry->fetch;
    if (fetch && fetch->is_started)
        fetch->executor->promote(fetch->executor, &fetch->request);
    else if (fetch)
        fetch->request.priority = PRIORITY_DEMAND;
}
