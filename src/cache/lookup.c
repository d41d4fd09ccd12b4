#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"
#include "cache/miss.h"

enum {
    PASSED_BLOCKS = 40,
    PARTLY_READ_LIFE_MS = 1000,
};

static struct extent widen(const struct read_range *range, struct context_range context_range,
                           struct extent block)
{
    return (struct extent){
        MAX(range->offset - MIN(context_range.before, range->offset), block.start),
        MIN(range->offset + range->size + context_range.after, block.end)};
}

/* Each extent lies inside the one before, or is at least no larger. */
static bool repeats(const struct block_read *part, int kind)
{
    return kind > 0 &&
           memcmp(&part->extents[kind], &part->extents[kind - 1], sizeof(struct extent)) == 0;
}

int lookup_cut(const struct read_range *range, const struct object_version *binding,
               struct buffer *parts)
{
    if (!range_fits(range->offset, range->size, binding->size))
        return -ERANGE;
    for (uint64_t offset = range->offset, end = offset + range->size; offset < end;) {
        struct block_read *part = buffer_extend(parts, sizeof(*part));
        if (!part)
            return -ENOMEM;
        struct extent block = block_at(offset, binding->size);
        *part = (struct block_read){
            .object = range->object,
            .size = (uint32_t)(MIN(end, block.end) - offset),
            .offset = offset,
            .destination =
                range->destination ? range->destination + (offset - range->offset) : NULL,
            .binding = *binding,
            .extents = {block, block, block},
            .is_streamed = range->ahead > 0 && offset == range->offset,
        };
        if (!binding->is_fetched_whole) {
            part->extents[EXTENT_FILE] = widen(range, range->file, block);
            part->extents[EXTENT_WANTED] = widen(range, range->wanted, block);
        }
        for (int kind = 0; kind < EXTENT_COUNT; kind++)
            part->keys[kind] =
                repeats(part, kind) ? part->keys[kind - 1] : key_of(binding, part->extents[kind]);
        offset += part->size;
    }
    return 0;
}

static bool find_on_disk(struct disk *disk, struct block_read *part)
{
    for (int kind = 0; kind < EXTENT_COUNT && part->disk_offset == 0; kind++) {
        if (repeats(part, kind))
            continue;
        set_range(part, kind);
        part->disk_offset = disk_find(disk, part->slot);
    }
    return part->disk_offset != 0;
}

/* A piece that is only on its way is no better than a smaller one that is here. */
static struct cache_entry *find_in_memory(const struct ram_tier *memory, struct block_read *part,
                                          bool only_ready)
{
    for (int kind = 0; kind < EXTENT_COUNT; kind++) {
        if (repeats(part, kind))
            continue;
        set_range(part, kind);
        struct cache_entry *piece = ram_tier_find(memory, part->keys[kind]);
        if (piece && (!only_ready || piece->state == PIECE_READY))
            return piece;
    }
    return NULL;
}

bool lookup_only_on_disk(struct cache *cache, struct block_read *part)
{
    LOCKED(&cache->mutex);
    return !find_in_memory(&cache->memory, part, true) && find_on_disk(cache->disk, part);
}

static void mark_passed(const struct lookup *lookup, const struct block_read *part)
{
    uint64_t start = part->extents[EXTENT_BLOCK].start;
    for (int i = 0; i < PASSED_BLOCKS && start > 0; i++, start -= CACHE_BLOCK) {
        struct cache_entry *piece = ram_tier_find(
            lookup->memory, key_of(&part->binding, (struct extent){start - CACHE_BLOCK, start}));
        if (piece)
            piece->needed_until_ms = 0;
    }
}

static int look_up_part(struct lookup *lookup, struct block_read *part)
{
    if (part->is_streamed)
        mark_passed(lookup, part);
    part->piece = find_in_memory(lookup->memory, part, true);
    if (!part->piece && lookup->disk && !part->skips_disk && find_on_disk(lookup->disk, part)) {
        if (part->destination)
            writeback_promote(lookup->cache, &(struct disk_read){.slot = part->slot,
                                                                 .range = part->range,
                                                                 .offset = part->disk_offset});
        return 0;
    }
    if (!part->piece)
        part->piece = find_in_memory(lookup->memory, part, false);
    if (!part->piece)
        TRY(miss_start(lookup, part));
    if (!part->destination && lookup->purpose != LOOKUP_PREFETCH)
        part->piece = NULL;
    if (!part->piece)
        return 0;
    if (lookup->purpose == LOOKUP_FOR_PEER && part->piece->state == PIECE_COMING &&
        part->piece->origin == TIER_PEER) {
        part->piece = NULL;
        return -EDEADLK;
    }
    part->piece->references++;
    part->piece->last_use = lookup->cache->policy.now;
    part->had_to_wait = part->piece->state != PIECE_READY;
    if (part->had_to_wait && part->destination)
        fetch_promote(part->piece);
    return 0;
}

int lookup_run(struct fetch_policy *fetch_policy, struct block_read *parts, size_t count,
               enum lookup_purpose purpose)
{
    struct cache *cache = fetch_policy->cache;
    struct lookup lookup = {.fetch_policy = fetch_policy,
                            .cache = cache,
                            .memory = &cache->memory,
                            .disk = cache_disk(cache),
                            .purpose = purpose};
    LOCKED(&cache->mutex);
    miss_choose_fetch_size(&lookup);
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = look_up_part(&lookup, &parts[i]);
    miss_add_neighbours(&lookup);
    fetch_start(cache, fetch_policy->catalog, fetch_policy->object_versions,
                (struct miss *)lookup.orders.data, lookup.orders.size / sizeof(struct miss));
    buffer_release(&lookup.orders);
    return result;
}

void lookup_release(struct cache *cache, struct block_read *parts, size_t count,
                    enum lookup_purpose purpose)
{
    struct served served[TIER_COUNT] = {0};
    int64_t needed_until_ms = clock_ms() + PARTLY_READ_LIFE_MS;
    LOCKED(&cache->mutex);
    for (struct block_read *part = parts; part < parts + count; part++) {
        struct cache_entry *piece = TAKE(part->piece);
        if (!piece)
            continue;
        if (part->destination && piece->state == PIECE_READY) {
            enum tier tier =
                part->had_to_wait || piece->is_fresh || !piece->is_kept ? piece->origin : TIER_RAM;
            served[tier].hits++;
            served[tier].bytes += part->size;
            piece->is_fresh = false;
            piece->needed_until_ms = needed_until_ms;
            piece->is_finished |= part->range.skipped + part->size == piece->size;
            ram_tier_settle(&cache->memory, piece);
        }
        ram_tier_release(&cache->memory, piece);
    }
    for (enum tier tier = 0; tier < TIER_COUNT && purpose != LOOKUP_FOR_PEER; tier++)
        counters_add_served(tier, served[tier].hits, served[tier].bytes);
}

/* A piece that is on its way to the disk is let arrive first, or it would come back from there. */
static int evict_from_memory(struct cache *cache, struct cache_key key, int64_t deadline_ms)
{
    LOCKED(&cache->mutex);
    struct cache_entry *piece;
    while ((piece = ram_tier_find(&cache->memory, key)) &&
           (piece->state == PIECE_COMING || piece->awaits_disk)) {
        piece->is_awaited = true;
        fetch_promote(piece);
        TRY(cancel_cond_wait(&cache->changed, &cache->mutex, deadline_ms));
    }
    if (piece)
        ram_tier_drop(&cache->memory, piece);
    return 0;
}

/* Memory comes last as well, since the record may be promoted until it is removed. */
int lookup_evict(struct cache *cache, const struct block_read *part, int64_t deadline_ms)
{
    struct disk *disk = cache_disk(cache);
    for (int kind = 0; kind < EXTENT_COUNT; kind++) {
        if (repeats(part, kind))
            continue;
        TRY(evict_from_memory(cache, part->keys[kind], deadline_ms));
        if (disk) {
            disk_remove(disk, part->keys[kind].slot);
            TRY(evict_from_memory(cache, part->keys[kind], deadline_ms));
        }
    }
    return 0;
}
