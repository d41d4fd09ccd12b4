#include "cache/ram_tier.h"

#include <sys/mman.h>

#include "base/clock.h"

#define SLAB_BYTES (2 * MIB)

enum {
    /* What a piece costs besides its data: itself, its slot and the allocator's header. */
    OVERHEAD = sizeof(struct cache_entry) + 48,
    MOST_CANDIDATES = 8,
    MOST_WINDOW_CANDIDATES = 256,
    UNREAD_LIFE_MS = 5 * 1000,
    /* Longer than a prefetch waits for room, or one that nobody reads would go on for ever. */
    PARKED_LIFE_MS = 60 * 1000,
    MOST_WARM_SPARES = WINDOW_BYTES / CACHE_BLOCK,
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

void ram_tier_start(struct ram_tier *memory, struct policy *policy)
{
    *memory = (struct ram_tier){.policy = policy};
    for (size_t i = 0; i < COUNT_OF(memory->lists); i++)
        TAILQ_INIT(&memory->lists[i]);
}

void ram_tier_release(struct ram_tier *memory, struct cache_entry *piece)
{
    if (--piece->references > 0)
        return;
    if (piece->size == CACHE_BLOCK)
        put_block(&memory->pool, piece->data);
    free(piece->cause);
    free(piece);
}

static void leave_list(struct ram_tier *memory, struct cache_entry *piece)
{
    TAILQ_REMOVE(&memory->lists[piece->window], piece, link);
    if (piece->window != WINDOW_NONE)
        memory->window_bytes[piece->window] -= piece->size + OVERHEAD;
}

void ram_tier_drop(struct ram_tier *memory, struct cache_entry *piece)
{
    leave_list(memory, piece);
    u64_map_remove(&memory->pieces, piece->key.slot);
    piece->is_listed = false;
    if (piece->is_kept) {
        memory->kept_bytes -= piece->size + OVERHEAD;
        counters_subtract(COUNTER_RAM_USED, piece->size + OVERHEAD);
    }
    ram_tier_release(memory, piece);
}

void ram_tier_end(struct ram_tier *memory)
{
    for (size_t i = 0; i < COUNT_OF(memory->lists); i++) {
        for (struct cache_entry *piece = TAILQ_FIRST(&memory->lists[i]), *next; piece;
             piece = next) {
            next = TAILQ_NEXT(piece, link);
            ram_tier_drop(memory, piece);
        }
    }
    for (struct slab *slab = memory->pool.slabs, *next; slab; slab = next) {
        next = slab->next;
        free(slab->data);
        free(slab);
    }
    u64_map_release(&memory->pieces);
}

/* The list turns like a clock's hand, so a hit need not move anything. */
bool ram_tier_make_room(struct ram_tier *memory, uint32_t size, uint64_t admit_priority)
{
    struct entry_list *kept = &memory->lists[WINDOW_NONE];
    for (int spared = 0; memory->kept_bytes + size + OVERHEAD > memory->capacity;) {
        struct cache_entry *piece = TAILQ_FIRST(kept);
        if (!piece || spared == MOST_CANDIDATES)
            return false;
        if (!piece->awaits_disk &&
            policy_is_stale(memory->policy, piece->last_use, admit_priority)) {
            ram_tier_drop(memory, piece);
        } else {
            TAILQ_REMOVE(kept, piece, link);
            TAILQ_INSERT_TAIL(kept, piece, link);
            spared++;
        }
    }
    return true;
}

bool ram_tier_window_has_room(struct ram_tier *memory, enum window_kind window)
{
    if (memory->window_bytes[window] < WINDOW_BYTES)
        return true;
    int64_t now_ms = clock_ms();
    struct cache_entry *piece = TAILQ_FIRST(&memory->lists[window]);
    for (int spared = 0; piece && spared < MOST_WINDOW_CANDIDATES;) {
        struct cache_entry *next = TAILQ_NEXT(piece, link);
        if (piece->state != PIECE_READY || piece->awaits_disk || piece->needed_until_ms > now_ms)
            spared++;
        else
            ram_tier_drop(memory, piece);
        if (memory->window_bytes[window] < WINDOW_BYTES)
            return true;
        piece = next;
    }
    return false;
}

struct cache_entry *ram_tier_add(struct ram_tier *memory, struct cache_key key, uint32_t size,
                                 bool is_kept, enum window_kind window)
{
    struct cache_entry *piece = malloc(sizeof(*piece) + (size == CACHE_BLOCK ? 0 : size));
    char *data =
        piece && size == CACHE_BLOCK ? get_block(&memory->pool) : (char *)piece + sizeof(*piece);
    if (!piece || !data) {
        free(piece);
        return NULL;
    }
    *piece = (struct cache_entry){
        .key = key,
        .data = data,
        .size = size,
        .references = 1,
        .window = window,
        .origin = TIER_SOURCE,
        .is_listed = true,
        .is_kept = is_kept,
        .last_use = memory->policy->now,
        .needed_until_ms = clock_ms() + (window == WINDOW_PARKED ? PARKED_LIFE_MS : UNREAD_LIFE_MS),
    };
    if (u64_map_find(&memory->pieces, key.slot) != 0 ||
        u64_map_set(&memory->pieces, key.slot, (uintptr_t)piece) < 0) {
        ram_tier_release(memory, piece);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&memory->lists[window], piece, link);
    memory->window_bytes[window] += size + OVERHEAD;
    if (is_kept) {
        memory->kept_bytes += size + OVERHEAD;
        counters_add(COUNTER_RAM_USED, size + OVERHEAD);
    }
    return piece;
}

void ram_tier_settle(struct ram_tier *memory, struct cache_entry *piece)
{
    if (!piece->is_listed || piece->window == WINDOW_NONE || piece->state == PIECE_COMING)
        return;
    if (piece->state == PIECE_READY && piece->is_kept) {
        leave_list(memory, piece);
        piece->window = WINDOW_NONE;
        TAILQ_INSERT_TAIL(&memory->lists[WINDOW_NONE], piece, link);
    } else if (piece->state == PIECE_FAILED || (piece->is_finished && !piece->awaits_disk)) {
        ram_tier_drop(memory, piece);
    }
}
