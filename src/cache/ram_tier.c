#include "cache/ram_tier.h"

#include <sys/mman.h>

#include "base/clock.h"

#define SLAB_BYTES (2 * MIB)

enum {
    /* What an entry costs besides its data: itself, its slot and the allocator's header. */
    OVERHEAD = sizeof(struct cache_entry) + 48,
    MOST_CANDIDATES = 8,
    MOST_STAGED_CANDIDATES = 256,
    UNREAD_LIFE_MS = 5 * 1000,
    /* Longer than a prefetch waits for room, or one that nobody reads would go on for ever. */
    PREFETCHED_LIFE_MS = 60 * 1000,
    MOST_WARM_SPARES = STAGING_LIMIT / CACHE_BLOCK,
};

struct slab {
    struct slab *next;
    char *data;
};

struct spare_block {
    struct spare_block *next;
};

static void put_block(struct block_pool *pool, char *block)
{
    if (pool->spare_count++ >= MOST_WARM_SPARES)
        madvise(block, CACHE_BLOCK, MADV_DONTNEED);
    struct spare_block *spare = (struct spare_block *)block;
    spare->next = pool->spare;
    pool->spare = spare;
}

/* Whole blocks lie in huge pages, which are far quicker both to fill and to read at random. A new
 * slab is left untouched here, since the mutex is held. */
static char *get_block(struct block_pool *pool)
{
    if (pool->spare) {
        struct spare_block *spare = pool->spare;
        pool->spare = spare->next;
        pool->spare_count--;
        return (char *)spare;
    }
    if (pool->untouched_count == 0) {
        AUTO(free) struct slab *slab = malloc(sizeof(*slab));
        if (!slab || !(slab->data = aligned_alloc(SLAB_BYTES, SLAB_BYTES)))
            return NULL;
        madvise(slab->data, SLAB_BYTES, MADV_HUGEPAGE);
        slab->next = pool->slabs;
        pool->slabs = TAKE(slab);
        pool->untouched_count = SLAB_BYTES / CACHE_BLOCK;
    }
    return pool->slabs->data + SLAB_BYTES - pool->untouched_count-- * CACHE_BLOCK;
}

void ram_tier_start(struct ram_tier *ram, struct policy *policy)
{
    *ram = (struct ram_tier){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .policy = policy};
    for (size_t i = 0; i < COUNT_OF(ram->lists); i++)
        TAILQ_INIT(&ram->lists[i]);
}

void ram_tier_release(struct ram_tier *ram, struct cache_entry *entry)
{
    if (--entry->references > 0)
        return;
    if (entry->size == CACHE_BLOCK)
        put_block(&ram->pool, entry->data);
    free(entry->cause);
    free(entry);
}

static void leave_list(struct ram_tier *ram, struct cache_entry *entry)
{
    TAILQ_REMOVE(&ram->lists[entry->staging], entry, link);
    if (entry->staging != STAGING_NONE)
        ram->staged_bytes[entry->staging] -= entry->size + OVERHEAD;
}

void ram_tier_drop(struct ram_tier *ram, struct cache_entry *entry)
{
    leave_list(ram, entry);
    u64_map_remove(&ram->entries, entry->key.slot);
    entry->is_listed = false;
    if (entry->is_kept) {
        ram->kept_bytes -= entry->size + OVERHEAD;
        counters_subtract(COUNTER_RAM_USED, entry->size + OVERHEAD);
    }
    ram_tier_release(ram, entry);
}

void ram_tier_end(struct ram_tier *ram)
{
    for (size_t i = 0; i < COUNT_OF(ram->lists); i++) {
        for (struct cache_entry *entry = TAILQ_FIRST(&ram->lists[i]), *next; entry; entry = next) {
            next = TAILQ_NEXT(entry, link);
            ram_tier_drop(ram, entry);
        }
    }
    for (struct slab *slab = ram->pool.slabs, *next; slab; slab = next) {
        next = slab->next;
        free(slab->data);
        free(slab);
    }
    u64_map_release(&ram->entries);
}

/* The list turns like a clock's hand, so a hit need not move anything. */
bool ram_tier_make_room(struct ram_tier *ram, uint32_t size, uint64_t admit_priority)
{
    struct entry_list *kept = &ram->lists[STAGING_NONE];
    for (int spared = 0; ram->kept_bytes + size + OVERHEAD > ram->capacity;) {
        struct cache_entry *entry = TAILQ_FIRST(kept);
        if (!entry || spared == MOST_CANDIDATES)
            return false;
        if (!entry->awaits_disk && policy_is_stale(ram->policy, entry->last_use, admit_priority)) {
            ram_tier_drop(ram, entry);
        } else {
            TAILQ_REMOVE(kept, entry, link);
            TAILQ_INSERT_TAIL(kept, entry, link);
            spared++;
        }
    }
    return true;
}

bool ram_tier_can_stage(struct ram_tier *ram, enum staging staging)
{
    if (ram->staged_bytes[staging] < STAGING_LIMIT)
        return true;
    int64_t now_ms = clock_ms();
    struct cache_entry *entry = TAILQ_FIRST(&ram->lists[staging]);
    for (int spared = 0; entry && spared < MOST_STAGED_CANDIDATES;) {
        struct cache_entry *next = TAILQ_NEXT(entry, link);
        if (entry->state != ENTRY_READY || entry->awaits_disk || entry->needed_until_ms > now_ms)
            spared++;
        else
            ram_tier_drop(ram, entry);
        if (ram->staged_bytes[staging] < STAGING_LIMIT)
            return true;
        entry = next;
    }
    return false;
}

struct cache_entry *ram_tier_add(struct ram_tier *ram, struct cache_key key, uint32_t size,
                                 bool is_kept, enum staging staging)
{
    struct cache_entry *entry = malloc(sizeof(*entry) + (size == CACHE_BLOCK ? 0 : size));
    char *data =
        entry && size == CACHE_BLOCK ? get_block(&ram->pool) : (char *)entry + sizeof(*entry);
    if (!entry || !data) {
        free(entry);
        return NULL;
    }
    *entry = (struct cache_entry){
        .key = key,
        .data = data,
        .size = size,
        .references = 1,
        .staging = staging,
        .origin = TIER_SOURCE,
        .is_listed = true,
        .is_kept = is_kept,
        .last_use = ram->policy->now,
        .needed_until_ms =
            clock_ms() + (staging == STAGING_PREFETCH ? PREFETCHED_LIFE_MS : UNREAD_LIFE_MS),
    };
    if (u64_map_find(&ram->entries, key.slot) != 0 ||
        u64_map_set(&ram->entries, key.slot, (uintptr_t)entry) < 0) {
        ram_tier_release(ram, entry);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&ram->lists[staging], entry, link);
    ram->staged_bytes[staging] += size + OVERHEAD;
    if (is_kept) {
        ram->kept_bytes += size + OVERHEAD;
        counters_add(COUNTER_RAM_USED, size + OVERHEAD);
    }
    return entry;
}

void ram_tier_settle(struct ram_tier *ram, struct cache_entry *entry)
{
    if (!entry->is_listed || entry->staging == STAGING_NONE || entry->state == ENTRY_PENDING)
        return;
    if (entry->state == ENTRY_READY && entry->is_kept) {
        leave_list(ram, entry);
        entry->staging = STAGING_NONE;
        TAILQ_INSERT_TAIL(&ram->lists[STAGING_NONE], entry, link);
    } else if (entry->state == ENTRY_FAILED || (entry->is_finished && !entry->awaits_disk)) {
        ram_tier_drop(ram, entry);
    }
}
