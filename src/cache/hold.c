#include "cache/hold.h"

#include "base/cancel.h"
#include "cache/fetch.h"

struct cache_hold {
    struct hold base;
    struct cache *cache;
    size_t count;
    struct held_extent {
        struct cache_entry *entry; /* or NULL, for a record of the disk tier */
        uint64_t slot;
        uint32_t size;
    } extents[];
};

static bool follows(const struct block_read *block)
{
    uint64_t end = block[-1].offset + block[-1].size;
    return block->object == block[-1].object && block->offset >= end &&
           block->offset - end <= FETCH_FRAMING_GAP;
}

/* Inside a run of neighbours, one entry for a whole block replaces those of its files. The blocks
 * at its ends are shared with other runs, and taking them whole would fetch them twice. */
static size_t join_whole_blocks(struct block_read *blocks, size_t count)
{
    size_t kept = 0;
    for (size_t first = 0, past; first < count; first = past) {
        for (past = first + 1; past < count && follows(&blocks[past]);)
            past++;
        struct extent run = {blocks[first].offset, blocks[past - 1].offset + blocks[past - 1].size};
        for (size_t i = first; i < past; i++) {
            struct block_read block = blocks[i];
            struct extent whole = block.extents[EXTENT_BLOCK];
            bool is_inside = whole.start >= run.start && whole.end <= run.end;
            if (is_inside && kept > 0 &&
                blocks[kept - 1].keys[EXTENT_FILE].slot == block.keys[EXTENT_BLOCK].slot)
                continue;
            for (enum extent_kind kind = 0; kind < EXTENT_COUNT && is_inside; kind++) {
                block.extents[kind] = whole;
                block.keys[kind] = block.keys[EXTENT_BLOCK];
            }
            blocks[kept++] = block;
        }
    }
    return kept;
}

/* Asking first means that a hold seldom fails after it has started fetches. */
static int await_room(struct cache *cache, uint64_t bytes, int64_t deadline_ms)
{
    struct ram_tier *ram = cache_ram(cache);
    struct disk *disk = cache_disk(cache);
    bool fits_disk = disk && bytes <= disk_room_to_hold(disk);
    LOCKED(&ram->mutex);
    if (ram->held_bytes + bytes <= ram->capacity)
        return 0;
    if (!fits_disk)
        return -ENOSPC;
    while (!ram_tier_can_stage(ram, STAGING_FILL))
        TRY(cancel_cond_wait(&ram->changed, &ram->mutex, deadline_ms));
    return 0;
}

static void release(struct hold *base)
{
    struct cache_hold *hold = (struct cache_hold *)base;
    struct ram_tier *ram = cache_ram(hold->cache);
    for (const struct held_extent *extent = hold->extents; extent < hold->extents + hold->count;
         extent++) {
        if (!extent->entry) {
            disk_unhold(cache_disk(hold->cache), extent->slot, extent->size);
            continue;
        }
        LOCKED(&ram->mutex);
        ram_tier_unhold(ram, extent->entry);
        ram_tier_release(ram, extent->entry);
    }
    free(hold);
}

int cache_hold_start(struct lookup_ctx *ctx, struct block_read *blocks, size_t count,
                     int64_t deadline_ms, struct hold **hold)
{
    count = join_whole_blocks(blocks, count);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += ram_tier_cost(extent_size(blocks[i].extents[EXTENT_FILE]));
    TRY(await_room(ctx->cache, bytes, deadline_ms));

    struct cache_hold *made = malloc(sizeof(*made) + count * sizeof(*made->extents));
    if (!made)
        return -ENOMEM;
    *made = (struct cache_hold){.base = {release}, .cache = ctx->cache};
    int result = lookup_run(ctx, blocks, count, LOOKUP_HOLD);
    for (const struct block_read *block = blocks; block < blocks + count; block++) {
        if (block->entry || block->is_held_on_disk)
            made->extents[made->count++] =
                (struct held_extent){block->entry, block->keys[block->kind].slot,
                                     extent_size(block->extents[block->kind])};
    }
    if (result < 0)
        release(&made->base);
    else
        *hold = &made->base;
    return result;
}

uint64_t cache_hold_capacity(struct cache *cache)
{
    struct disk *disk = cache_disk(cache);
    return cache_ram(cache)->capacity + (disk ? disk_hold_capacity(disk) : 0);
}
