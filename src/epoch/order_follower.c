#include "epoch/order_follower.h"

#include "base/lock.h"
#include "base/u64_map.h"
#include "batch/plan_observer.h"

enum {
    /* Far more than a loader has under way, and little memory for one that reads the order whole.
     */
    MOST_AWAITED_SAMPLES = 128 * 1024,
    BYTES_PER_FILE = 4 * sizeof(struct u64_map_slot),
};

struct order_follower {
    struct plan_observer observer; /* first, so that it can be cast to the whole */
    struct dataset *dataset;
    const struct order *order;
    struct window *window;
    struct window_cursor cursor;

    pthread_mutex_t mutex;
    struct u64_map awaited; /* the sample, plus one, of each file that is yet to be read */
    struct charge charge;
    size_t awaited_samples;
    uint64_t expected;  /* no batch has asked for a sample from here on */
    uint64_t listed;    /* those from here on are not in `awaited` yet */
    uint64_t announced; /* or 0 before the first announcement */
};

static uint64_t key_of(const struct index_node *file)
{
    return u64_map_key(file->inode);
}

/* A file that comes again before it has been read counts for the earlier sample alone. */
static int list_sample(struct order_follower *follower, uint64_t number)
{
    struct order_sample sample = order_sample_at(follower->order, number);
    for (uint32_t node = sample.first_file; node != INDEX_NONE;
         node = sample_set_next_file(sample.set, node)) {
        uint64_t key = key_of(index_node(follower->dataset->index, node));
        if (u64_map_find(&follower->awaited, key) == 0)
            TRY(u64_map_set(&follower->awaited, key, number + 1));
    }
    follower->awaited_samples++;
    return charge_set(&follower->charge, follower->awaited.count * BYTES_PER_FILE);
}

static void start_afresh(struct order_follower *follower, uint64_t first)
{
    u64_map_release(&follower->awaited);
    follower->awaited_samples = 0;
    follower->listed = follower->expected = first;
}

/* Samples that the workers have passed over would otherwise pile up. */
static void list_announced(struct order_follower *follower)
{
    if (follower->awaited_samples > 2 * (size_t)MOST_AWAITED_SAMPLES)
        start_afresh(follower, follower->expected);
    uint64_t past = MIN(follower->announced, follower->expected + MOST_AWAITED_SAMPLES);
    while (follower->listed < past && list_sample(follower, follower->listed) == 0)
        follower->listed++;
}

/* The sample of an entry, plus one, or 0. */
static uint64_t find_awaited(const struct order_follower *follower, const struct plan *plan,
                             size_t position)
{
    const struct index_node *file = position < plan->count ? plan->entries[position].file : NULL;
    return file ? u64_map_find(&follower->awaited, key_of(file)) : 0;
}

static void expect(struct plan_observer *observer, const struct plan *plan)
{
    struct order_follower *follower = (struct order_follower *)observer;
    uint64_t first = UINT64_MAX;
    uint64_t past = 0;
    pthread_mutex_lock(&follower->mutex);
    for (size_t i = 0; i < plan->count; i++) {
        uint64_t found = find_awaited(follower, plan, i);
        first = MIN(first, found - 1);
        past = MAX(past, found);
    }
    /* Another worker may be about to ask for the batch before this one. */
    first = MIN(first, follower->expected);
    follower->expected = MAX(follower->expected, past);
    list_announced(follower);
    pthread_mutex_unlock(&follower->mutex);
    if (past > 0)
        window_cursor_expect(&follower->cursor, first, past);
}

/* A loader may want only some of a sample's files, so the last that a batch has ends the sample. */
static bool take_if_ended(struct order_follower *follower, const struct plan *plan, size_t position,
                          uint64_t *block, uint64_t *expected)
{
    LOCKED(&follower->mutex);
    uint64_t found = find_awaited(follower, plan, position);
    if (found == 0 || found == find_awaited(follower, plan, position + 1))
        return false;
    struct order_sample sample = order_sample_at(follower->order, found - 1);
    for (uint32_t node = sample.first_file; node != INDEX_NONE;
         node = sample_set_next_file(sample.set, node)) {
        uint64_t key = key_of(index_node(follower->dataset->index, node));
        if (u64_map_find(&follower->awaited, key) == found)
            u64_map_remove(&follower->awaited, key);
    }
    follower->awaited_samples--;
    *block = sample.block.number;
    *expected = follower->expected;
    return true;
}

static void note_read(struct plan_observer *observer, const struct plan *plan, size_t position)
{
    struct order_follower *follower = (struct order_follower *)observer;
    uint64_t block = 0;
    uint64_t expected = 0;
    if (take_if_ended(follower, plan, position, &block, &expected) &&
        window_note_read(follower->window, block))
        window_cursor_expect(&follower->cursor, expected, expected);
}

int order_follower_create(struct dataset *dataset, const struct order *order, struct window *window,
                          struct account *account, struct order_follower **follower)
{
    *follower = malloc(sizeof(**follower));
    if (!*follower)
        return -ENOMEM;
    **follower = (struct order_follower){
        .observer = {expect, note_read, NULL},
        .dataset = dataset,
        .order = order,
        .window = window,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .charge.account = account,
    };
    window_cursor_start(&(*follower)->cursor, window, 0, order_count(order));
    plan_observer_add(dataset, &(*follower)->observer);
    return 0;
}

void order_follower_free(struct order_follower *follower)
{
    if (!follower)
        return;
    plan_observer_remove(follower->dataset, &follower->observer);
    window_cursor_end(&follower->cursor);
    u64_map_release(&follower->awaited);
    charge_set(&follower->charge, 0);
    free(follower);
}

void order_follower_announce(struct order_follower *follower, uint64_t first, uint64_t past)
{
    LOCKED(&follower->mutex);
    if (first > follower->announced)
        start_afresh(follower, first);
    follower->announced = MAX(follower->announced, past);
    list_announced(follower);
}
