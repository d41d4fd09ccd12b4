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

int lookup_cut(const struct read_range *range, const struct object_version *version,
               struct buffer *parts)
{
    if (!range_fits(range->offset, range->size, version->size))
        return -ERANGE;
    for (uint64_t offset = range->offset, end = offset + range->size; offset < end;) {
        struct block_read *part = buffer_extend(parts, sizeof(*part));
        if (!part)
            return -ENOMEM;
        struct extent block = block_at(offset, version->size);
        *part = (struct block_read){
            .object = range->object,
            .size = (uint32_t)(MIN(end, block.end) - offset),
            .offset = offset,
            .destination =
                range->destination ? range->destination + (offset - range->offset) : NULL,
            .version = *version,
            .extents = {block, block, block},
            .is_streamed = range->ahead > 0 && offset == range->offset,
        };
        if (!version->is_fetched_whole) {
            part->extents[EXTENT_FILE] = widen(range, range->file, block);
            part->extents[EXTENT_WANTED] = widen(range, range->wanted, block);
        }
        for (int kind = 0; kind < EXTENT_COUNT; kind++)
            part->keys[kind] =
                repeats(part, kind) ? part->keys[kind - 1] : key_of(version, part->extents[kind]);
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

/* An entry that is only on its way is no better than a smaller one that is here. */
static struct cache_entry *find_in_ram(const struct ram_tier *ram, struct block_read *part,
                                       bool only_ready)
{
    for (int kind = 0; kind < EXTENT_COUNT; kind++) {
        if (repeats(part, kind))
            continue;
        set_range(part, kind);
        struct cache_entry *entry = ram_tier_find(ram, part->keys[kind]);
        if (entry && (!only_ready || entry->state == ENTRY_READY))
            return entry;
    }
    return NULL;
}

bool lookup_only_on_disk(struct cache *cache, struct block_read *part)
{
    LOCKED(&cache->mutex);
    return !find_in_ram(&cache->ram, part, true) && find_on_disk(cache->disk, part);
}

static void mark_passed(const struct lookup *lookup, const struct block_read *part)
{
    uint64_t start = part->extents[EXTENT_BLOCK].start;
    for (int i = 0; i < PASSED_BLOCKS && start > 0; i++, start -= CACHE_BLOCK) {
        struct cache_entry *entry = ram_tier_find(
            lookup->ram, key_of(&part->version, (struct extent){start - CACHE_BLOCK, start}));
        if (entry)
            entry->needed_until_ms = 0;
    }
}

static int look_up_part(struct lookup *lookup, struct block_read *part)
{
    if (part->is_streamed)
        mark_passed(lookup, part);
    part->entry = find_in_ram(lookup->ram, part, true);
    if (!part->entry && lookup->disk && !part->skips_disk && find_on_disk(lookup->disk, part)) {
        if (part->destination)
            writeback_promote(lookup->cache, &(struct disk_read){.slot = part->slot,
                                                                 .range = part->range,
                                                                 .offset = part->disk_offset});
        return 0;
    }
    if (!part->entry)
        part->entry = find_in_ram(lookup->ram, part, false);
    if (!part->entry)
        TRY(miss_start(lookup, part));
    if (!part->destination && lookup->purpose != LOOKUP_PREFETCH)
        part->entry = NULL;
    if (!part->entry)
        return 0;
    if (lookup->purpose == LOOKUP_FOR_PEER && part->entry->state == ENTRY_PENDING &&
        part->entry->origin == TIER_PEER) {
        part->entry = NULL;
        return -EDEADLK;
    }
    part->entry->references++;
    part->entry->last_use = lookup->cache->policy.now;
    part->had_to_wait = part->entry->state != ENTRY_READY;
    if (part->had_to_wait && part->destination)
        fetch_promote(part->entry);
    return 0;
}

int lookup_run(struct lookup_ctx *ctx, struct block_read *parts, size_t count,
               enum lookup_purpose purpose)
{
    struct cache *cache = ctx->cache;
    struct lookup lookup = {.ctx = ctx,
                            .cache = cache,
                            .ram = &cache->ram,
                            .disk = cache_disk(cache),
                            .purpose = purpose};
    LOCKED(&cache->mutex);
    miss_choose_fetch_size(&lookup);
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = look_up_part(&lookup, &parts[i]);
    miss_add_neighbours(&lookup);
    fetch_start(cache, ctx->catalog, ctx->versions, (struct miss *)lookup.misses.data,
                lookup.misses.size / sizeof(struct miss));
    buffer_release(&lookup.misses);
    return result;
}

void lookup_release(struct cache *cache, struct block_read *parts, size_t count,
                    enum lookup_purpose purpose)
{
    struct served served[TIER_COUNT] = {0};
    int64_t needed_until_ms = clock_ms() + PARTLY_READ_LIFE_MS;
    LOCKED(&cache->mutex);
    for (struct block_read *part = parts; part < parts + count; part++) {
        struct cache_entry *entry = TAKE(part->entry);
        if (!entry)
            continue;
        if (part->destination && entry->state == ENTRY_READY) {
            enum tier tier =
                part->had_to_wait || entry->is_fresh || !entry->is_kept ? entry->origin : TIER_RAM;
            served[tier].hits++;
            served[tier].bytes += part->size;
            entry->is_fresh = false;
            entry->needed_until_ms = needed_until_ms;
            entry->is_finished |= part->range.skipped + part->size == entry->size;
            ram_tier_settle(&cache->ram, entry);
        }
        ram_tier_release(&cache->ram, entry);
    }
    for (enum tier tier = 0; tier < TIER_COUNT && purpose != LOOKUP_FOR_PEER; tier++)
        counters_add_served(tier, served[tier].hits, served[tier].bytes);
}

/* An entry that is on its way to the disk is let arrive first, or it would come back from there. */
static int evict_from_ram(struct cache *cache, struct cache_key key, int64_t deadline_ms)
{
    LOCKED(&cache->mutex);
    struct cache_entry *entry;
    while ((entry = ram_tier_find(&cache->ram, key)) &&
           (entry->state == ENTRY_PENDING || entry->awaits_disk)) {
        entry->is_awaited = true;
        fetch_promote(entry);
        TRY(cancel_cond_wait(&cache->changed, &cache->mutex, deadline_ms));
    }
    if (entry)
        ram_tier_drop(&cache->ram, entry);
    return 0;
}

/* Memory comes last as well, since the record may be promoted until it is removed. */
int lookup_evict(struct cache *cache, const struct block_read *part, int64_t deadline_ms)
{
    struct disk *disk = cache_disk(cache);
    for (int kind = 0; kind < EXTENT_COUNT; kind++) {
        if (repeats(part, kind))
            continue;
        TRY(evict_from_ram(cache, part->keys[kind], deadline_ms));
        if (disk) {
            disk_remove(disk, part->keys[kind].slot);
            TRY(evict_from_ram(cache, part->keys[kind], deadline_ms));
        }
    }
    return 0;
}
