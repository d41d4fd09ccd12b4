/* A block has a record from when a cursor comes near its first sample until the last that the rank
 * takes of it has been read. Readers may skip samples, so a block also goes once it has been idle
 * for longer than the order allows. The mutex is not held while a hold is being made. */
#include "epoch/window.h"

#include <inttypes.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"
#include "base/timer.h"
#include "base/u64_map.h"

#define AHEAD_BYTES (128 * MIB)
/* One call starts on no more than this ahead, so that its own read is not kept waiting. */
#define AHEAD_STEP (8 * MIB)
#define LARGEST_HOLD (64 * MIB)

enum {
    MOST_AHEAD_SAMPLES = 32768,
    LINGER_MS = 1000,
    LONGEST_WAIT_MS = 5000,
    FULL_MS = 100,
};

struct block_record {
    uint64_t number;
    uint32_t uses_left;
    uint64_t bytes_per_use;
    uint64_t last_use; /* in samples read */
    enum {
        BLOCK_NOT_HELD,
        BLOCK_STARTING, /* a thread is making its hold, and the record stays meanwhile */
        BLOCK_HELD,
    } state;
    struct hold *hold;
    TAILQ_ENTRY(block_record) link;
};

struct window {
    struct dataset *dataset;
    const struct order *order;
    uint64_t bytes;
    uint64_t ahead_bytes;
    uint64_t window_samples;
    uint64_t ahead_samples;
    struct timer timer;
    struct timer index_timer;
    LIST_ENTRY(window) link;
    atomic_bool was_read;

    pthread_mutex_t mutex;
    struct u64_map records;
    TAILQ_HEAD(, block_record) by_use; /* the longest idle first */
    uint64_t samples_read;
    int64_t active_ms;
    bool is_watched; /* by the timer */
    unsigned cursor_count;
    uint64_t cursor_samples; /* their lengths together */
    uint64_t furthest;       /* the end of the last cursor in the order */
    uint64_t frontier;       /* as a cursor's `scheduled`, for what lies beyond that */
    uint64_t load_first;     /* the samples whose parts of the index are yet to be loaded */
    uint64_t load_past;
    int64_t full_until_ms; /* the tiers had no room, and no block has gone since */
    /* What has been held, less twice what has been read of it. A reader that jumps about would
     * otherwise fetch a block for each sample. */
    int64_t debt;
};

/* Its mutex is taken before a window's. */
static struct {
    pthread_mutex_t mutex;
    LIST_HEAD(, window) list;
} windows = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* The window that last found no room for a block that was needed. It is only compared. */
static struct {
    _Atomic(const struct window *) window;
    _Atomic int64_t at_ms;
} starved;

static void drop_record(struct window *window, struct block_record *record)
{
    if (record->state == BLOCK_HELD)
        window->full_until_ms = 0;
    hold_release(record->hold);
    u64_map_remove(&window->records, u64_map_key(record->number));
    TAILQ_REMOVE(&window->by_use, record, link);
    free(record);
}

static void drop_idle(struct window *window, uint64_t idle_samples)
{
    for (struct block_record *record = TAILQ_FIRST(&window->by_use), *next;
         record && window->samples_read - record->last_use >= idle_samples; record = next) {
        next = TAILQ_NEXT(record, link);
        if (record->state != BLOCK_STARTING)
            drop_record(window, record);
    }
}

/* How long a block can be idle for a lone reader that keeps to the order. */
static uint64_t longest_idle(const struct window *window)
{
    return 2 * (window->window_samples + window->ahead_samples);
}

static void touch(struct window *window, struct block_record *record)
{
    record->last_use = window->samples_read;
    TAILQ_REMOVE(&window->by_use, record, link);
    TAILQ_INSERT_TAIL(&window->by_use, record, link);
}

static void release_all(struct window *window)
{
    drop_idle(window, 0);
    window->frontier = window->furthest;
    window->debt = 0;
}

/* A job that leaves an epoch early needs the room for its next one at once. */
static void release_unread_windows(void)
{
    LOCKED(&windows.mutex);
    for (struct window *window = LIST_FIRST(&windows.list); window;
         window = LIST_NEXT(window, link)) {
        pthread_mutex_lock(&window->mutex);
        if (window->cursor_count == 0)
            release_all(window);
        pthread_mutex_unlock(&window->mutex);
    }
}

/* A reader that has paused keeps its blocks, unless another window needs the room. */
static int64_t release_if_idle(void *context)
{
    struct window *window = context;
    LOCKED(&window->mutex);
    int64_t now_ms = clock_ms();
    bool is_in_the_way = starved.window != window && now_ms - starved.at_ms < 2L * LINGER_MS;
    if (now_ms - window->active_ms >= LINGER_MS && (window->cursor_count == 0 || is_in_the_way))
        release_all(window);
    window->is_watched = !TAILQ_EMPTY(&window->by_use);
    return window->is_watched ? LINGER_MS / 2 : TIMER_NEVER;
}

/* A block cannot be fetched before its part of the index, and no reader waits for a later one's. A
 * part that fails here is asked for again by whoever needs it. */
static int64_t load_index_ahead(void *context)
{
    struct window *window = context;
    if (timer_may_block() < 0)
        return FULL_MS;
    pthread_mutex_lock(&window->mutex);
    uint64_t first = window->load_first;
    uint64_t past = window->load_first = window->load_past;
    pthread_mutex_unlock(&window->mutex);
    struct error ignored;
    order_load(window->order, first, past, &ignored);
    return TIMER_NEVER;
}

/* It stays half as far again ahead as the blocks, and moves in long steps. */
static void want_index_ahead(struct window *window, uint64_t next)
{
    uint64_t count = order_count(window->order);
    if (!order_is_lazy(window->order) ||
        window->load_past >= MIN(next + window->ahead_samples * 3 / 2, count))
        return;
    window->load_past = MIN(next + 2 * window->ahead_samples, count);
    window->load_first = MAX(window->load_first, next);
    timer_expedite(&window->index_timer, 0);
}

static int check_room(uint64_t bytes, uint64_t room, struct error *error)
{
    if (bytes <= room)
        return 0;
    return error_set(error, -EINVAL,
                     "this rank's part of the window is %" PRIu64
                     " KiB, and the cache can hold %" PRIu64
                     " KiB of it; lower window=, or raise ram_size= or cache_size=",
                     bytes / KIB, room / KIB);
}

static uint64_t mean_sample_size(const struct order *order)
{
    uint64_t bytes = 0;
    uint64_t count = 0;
    for (size_t source = 0; source < order_source_count(order); source++) {
        const struct sample_set *set = order_source_set(order, source);
        uint32_t packed = set ? sample_set_packed_count(set) : 0;
        bytes += packed > 0 ? sample_set_bytes(set, 0, packed) : 0;
        count += packed;
    }
    return count > 0 ? MAX(bytes / count, 1) : 64 * KIB;
}

int window_create(struct dataset *dataset, const struct order *order, struct window **window,
                  struct error *error)
{
    uint64_t bytes = order_window_bytes(order);
    uint64_t room = dataset->cached ? caching_reader_hold_capacity(dataset->cached) : UINT64_MAX;
    TRY(check_room(bytes, room, error));
    /* A small cache is not given over to reading ahead. */
    uint64_t ahead_bytes = MIN(MAX(bytes, room / 4), AHEAD_BYTES);
    AUTO(free) struct window *created = malloc(sizeof(*created));
    if (!created)
        return error_no_memory(error);
    uint64_t sample_size = mean_sample_size(order);
    *created = (struct window){
        .dataset = dataset,
        .order = order,
        .bytes = bytes,
        .ahead_bytes = ahead_bytes,
        .window_samples = bytes / sample_size + 1,
        .ahead_samples = MIN(ahead_bytes / sample_size + 1, (uint64_t)MOST_AHEAD_SAMPLES),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    TAILQ_INIT(&created->by_use);
    int result = timer_start(&created->timer, TIMER_NEVER, release_if_idle, created);
    if (result == 0)
        result = timer_start(&created->index_timer, TIMER_NEVER, load_index_ahead, created);
    if (result < 0) {
        timer_stop(&created->timer);
        return error_system(error, result, "starting a timer");
    }
    LOCKED(&windows.mutex);
    LIST_INSERT_HEAD(&windows.list, created, link);
    *window = TAKE(created);
    return 0;
}

void window_free(struct window *window)
{
    if (!window)
        return;
    pthread_mutex_lock(&windows.mutex);
    LIST_REMOVE(window, link);
    pthread_mutex_unlock(&windows.mutex);
    timer_stop(&window->timer);
    timer_stop(&window->index_timer);
    drop_idle(window, 0);
    u64_map_release(&window->records);
    free(window);
}

void window_cursor_start(struct window_cursor *cursor, struct window *window, uint64_t first,
                         uint64_t past)
{
    *cursor = (struct window_cursor){window, first, past, past - first};
    if (!atomic_exchange(&window->was_read, true))
        release_unread_windows();
    LOCKED(&window->mutex);
    if (window->cursor_count++ == 0 && past < window->furthest)
        window->furthest = window->frontier = 0;
    window->cursor_samples += cursor->length;
    if (first == window->furthest && window->frontier > first)
        cursor->scheduled = MIN(window->frontier, past);
    window->furthest = MAX(window->furthest, past);
    window->frontier = MAX(window->frontier, past);
}

void window_cursor_end(struct window_cursor *cursor)
{
    struct window *window = TAKE(cursor->window);
    if (!window)
        return;
    LOCKED(&window->mutex);
    window->cursor_samples -= cursor->length;
    window->cursor_count--;
}

static struct block_record *find_or_add(struct window *window, const struct order_block *block)
{
    struct block_record *record =
        u64_map_find_pointer(&window->records, u64_map_key(block->number));
    if (record)
        return record;
    record = malloc(sizeof(*record));
    if (!record ||
        u64_map_set(&window->records, u64_map_key(block->number), (uintptr_t)record) < 0) {
        free(record);
        return NULL;
    }
    *record = (struct block_record){.number = block->number,
                                    .uses_left = order_block_uses(window->order, block)};
    TAILQ_INSERT_TAIL(&window->by_use, record, link);
    return record;
}

/* Of a sample that is larger than any block, only the start is held, and the rest is streamed. */
static int hold_block(const struct window *window, const struct order_block *block,
                      int64_t deadline_ms, struct hold **hold, uint64_t *bytes)
{
    const struct index *index = window->dataset->index;
    AUTO(buffer_release) struct buffer files = {0};
    AUTO(buffer_release) struct buffer ranges = {0};
    TRY(order_block_files(window->order, index, block, &files));
    for (size_t i = 0; i < files.size / sizeof(uint32_t); i++) {
        const struct index_node *file = index_node(index, ((const uint32_t *)files.data)[i]);
        uint64_t size = MIN(file->size, LARGEST_HOLD);
        if (size == 0 || file->layout != INDEX_CONTIGUOUS)
            continue;
        struct context_range rest = context_range_within(0, file->size, 0, size);
        struct read_range range = {file->object, (uint32_t)size, file->offset,
                                   NULL,         rest,           .wanted = rest};
        TRY(buffer_append(&ranges, &range, sizeof(range)));
        *bytes += size;
    }
    return reader_hold(window->dataset->reader, (const struct read_range *)ranges.data,
                       ranges.size / sizeof(struct read_range), deadline_ms, hold);
}

static bool may_hold(const struct window *window)
{
    uint64_t allowance = (window->cursor_count + 1) * window->bytes + 2 * window->ahead_bytes;
    return window->debt <= (int64_t)allowance && clock_ms() >= window->full_until_ms;
}

/* Sees to the block of one sample, and adds what it starts on to `*started`. Returns whether the
 * block is held. It lets go of the mutex meanwhile. */
static bool schedule(struct window *window, uint64_t sample, int64_t deadline_ms, uint64_t *started)
{
    if (!order_is_loaded(window->order, sample))
        return false;
    struct order_block block = order_sample_at(window->order, sample).block;
    struct block_record *record = find_or_add(window, &block);
    if (!record)
        return false;
    touch(window, record);
    if (record->state != BLOCK_NOT_HELD || !may_hold(window))
        return record->state != BLOCK_NOT_HELD;

    record->state = BLOCK_STARTING;
    struct hold *hold = NULL;
    uint64_t bytes = 0;
    pthread_mutex_unlock(&window->mutex);
    int result = hold_block(window, &block, deadline_ms, &hold, &bytes);
    pthread_mutex_lock(&window->mutex);

    record->state = result < 0 ? BLOCK_NOT_HELD : BLOCK_HELD;
    record->hold = hold;
    if (result == 0) {
        record->bytes_per_use = bytes / MAX(record->uses_left, 1);
        window->debt += (int64_t)bytes;
        *started += bytes;
    }
    if (record->uses_left == 0)
        drop_record(window, record);
    if (result == -ENOSPC) {
        window->full_until_ms = clock_ms() + FULL_MS;
        drop_idle(window, longest_idle(window));
    }
    return result == 0;
}

/* Moves `*next` towards `limit`, for as long as there is room. Returns whether it got there. */
static bool schedule_ahead(struct window *window, uint64_t *next, uint64_t limit, uint64_t *started)
{
    while (*next < limit) {
        uint64_t sample = *next;
        if (*started >= AHEAD_STEP || !schedule(window, sample, 0, started))
            return false;
        *next = MAX(*next, sample + 1);
    }
    return true;
}

/* Workers take shards in turn, so what follows a shard may have been read already, unless that
 * shard is the furthest. */
void window_cursor_expect(struct window_cursor *cursor, uint64_t first, uint64_t past)
{
    struct window *window = cursor->window;
    uint64_t started = 0;
    LOCKED(&window->mutex);
    window->active_ms = clock_ms();
    want_index_ahead(window, past);
    cursor->scheduled = MAX(cursor->scheduled, first);
    while (cursor->scheduled < past && !cancel_is_requested()) {
        uint64_t sample = cursor->scheduled;
        if (!schedule(window, sample, window->active_ms + LONGEST_WAIT_MS, &started) &&
            window->active_ms < window->full_until_ms) {
            starved.window = window;
            starved.at_ms = window->active_ms;
        }
        cursor->scheduled = MAX(cursor->scheduled, sample + 1);
    }
    started = 0;
    uint64_t limit = MIN(past + window->ahead_samples, order_count(window->order));
    if (schedule_ahead(window, &cursor->scheduled, MIN(limit, cursor->past), &started) &&
        cursor->past == window->furthest)
        schedule_ahead(window, &window->frontier, limit, &started);
    if (!window->is_watched)
        timer_expedite(&window->timer, LINGER_MS);
    window->is_watched = true;
}

bool window_note_read(struct window *window, uint64_t block)
{
    LOCKED(&window->mutex);
    window->samples_read++;
    struct block_record *record = u64_map_find_pointer(&window->records, u64_map_key(block));
    size_t record_count = window->records.count;
    if (record) {
        window->debt = MAX(window->debt - 2 * (int64_t)record->bytes_per_use, 0);
        record->uses_left -= record->uses_left > 0;
        touch(window, record);
        if (record->uses_left == 0 && record->state != BLOCK_STARTING)
            drop_record(window, record);
    }
    /* Where two shards meet, a block waits for the reader of the first to get to its end. */
    drop_idle(window, longest_idle(window) * MAX(window->cursor_count, 1) +
                          (window->cursor_count > 1 ? window->cursor_samples : 0));
    return window->records.count < record_count;
}
