/* A lookup holds the RAM tier's mutex throughout. A miss adds a pending entry to that tier at once,
 * so whoever wants the same bytes later finds the entry and shares its fetch. */
#include "cache/lookup.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"
#include "cache/fetch.h"
#include "cache/writeback.h"

/* A block that is missed takes this much around it along, and the far span if there is room. */
#define NEAR_SPAN MIB
#define FAR_SPAN (4 * MIB)
#define BYTES_BEFORE_BLOCKS (4 * MIB)
#define MOST_FILL_BYTES (4 * STAGING_LIMIT)

enum {
    PASSED_BLOCKS = 40,
    PARTLY_READ_LIFE_MS = 1000,
    COLD_RANGES = 16384,
    SHARE_BEFORE_BLOCKS = 32,
    /* Tiny samples cost their requests, and not their bytes. */
    MISSES_BEFORE_BLOCKS = 512,
};

struct lookup {
    struct lookup_ctx *ctx;
    struct policy *policy;
    struct ram_tier *ram;
    struct disk *disk;             /* or NULL */
    const struct peer_tier *peers; /* or NULL */
    enum lookup_purpose purpose;
    bool takes_blocks;       /* misses fetch whole blocks, where this process is the owner */
    bool takes_peers_blocks; /* and where a peer is */
    bool keeps_all;          /* the tiers keep what peers own, too */
    bool is_staging_full;
    struct buffer misses; /* struct miss */
};

/* Whose an extent is, and which tiers are to keep it. */
struct admission {
    struct peer *owner; /* NULL: this process */
    uint64_t admit_priority;
    bool in_ram;
    bool on_disk;
};

static struct extent widen(const struct read_range *range, struct context_range context,
                           struct extent limit)
{
    return (struct extent){MAX(range->offset - MIN(context.before, range->offset), limit.start),
                           MIN(range->offset + range->size + context.after, limit.end)};
}

/* Whether the extent is the same as that of the kind before. */
static bool repeats(const struct block_read *block, enum extent_kind kind)
{
    return kind > 0 &&
           memcmp(&block->extents[kind], &block->extents[kind - 1], sizeof(struct extent)) == 0;
}

int lookup_cut(const struct read_range *range, const struct object_version *version,
               struct buffer *blocks)
{
    if (!range_fits(range->offset, range->size, version->size))
        return -ERANGE;
    for (uint64_t offset = range->offset, end = offset + range->size; offset < end;) {
        struct block_read *block = buffer_extend(blocks, sizeof(*block));
        if (!block)
            return -ENOMEM;
        struct extent whole = block_at(offset, version->size);
        *block = (struct block_read){
            .object = range->object,
            .size = (uint32_t)(MIN(end, whole.end) - offset),
            .offset = offset,
            .destination =
                range->destination ? range->destination + (offset - range->offset) : NULL,
            .version = *version,
            .extents = {whole, whole, whole},
            .is_streamed = range->ahead > 0 && offset == range->offset,
        };
        if (!version->is_fetched_whole) {
            block->extents[EXTENT_FILE] = widen(range, range->file, whole);
            block->extents[EXTENT_WANTED] = widen(range, range->wanted, whole);
        }
        for (enum extent_kind kind = 0; kind < EXTENT_COUNT; kind++)
            block->keys[kind] = repeats(block, kind)
                                    ? block->keys[kind - 1]
                                    : extent_key(version->key, block->extents[kind]);
        offset += block->size;
    }
    return 0;
}

static bool find_on_disk(struct disk *disk, struct block_read *block)
{
    for (enum extent_kind kind = 0; kind < EXTENT_COUNT && block->disk_offset == 0; kind++) {
        block->kind = kind;
        block->disk_offset = repeats(block, kind) ? 0 : disk_find(disk, block->keys[kind].slot);
    }
    return block->disk_offset != 0;
}

static struct cache_entry *find_in_ram(const struct ram_tier *ram, struct block_read *block,
                                       bool only_ready)
{
    for (enum extent_kind kind = 0; kind < EXTENT_COUNT; kind++) {
        struct cache_entry *entry =
            repeats(block, kind) ? NULL : ram_tier_find(ram, block->keys[kind]);
        block->kind = kind;
        if (entry && (!only_ready || entry->state == ENTRY_READY))
            return entry;
    }
    return NULL;
}

bool lookup_only_on_disk(struct cache *cache, struct block_read *block)
{
    struct disk *disk = cache_disk(cache);
    LOCKED(&cache_ram(cache)->mutex);
    return !find_in_ram(cache_ram(cache), block, true) && find_on_disk(disk, block);
}

/* How much must be missed sample by sample before it seems that an epoch is under way. */
static uint64_t trial_bytes(uint64_t dataset_bytes)
{
    return MIN(dataset_bytes / SHARE_BEFORE_BLOCKS, BYTES_BEFORE_BLOCKS);
}

/* The samples that are fetched during the trial stay in the tier too. */
static bool can_hold(const struct lookup *lookup, uint64_t bytes)
{
    uint64_t needed = bytes + bytes / 16 + trial_bytes(bytes);
    return bytes > 0 && (needed <= lookup->ram->capacity ||
                         (lookup->disk && needed <= disk_capacity(lookup->disk)));
}

static bool takes_blocks_of(const struct lookup *lookup, uint64_t bytes)
{
    if (bytes == 0 || lookup->policy->fetch != FETCH_AUTO)
        return bytes > 0 && lookup->policy->fetch == FETCH_BLOCKS;
    return (lookup->ctx->missed_bytes >= trial_bytes(bytes) ||
            lookup->ctx->miss_count >= MISSES_BEFORE_BLOCKS) &&
           can_hold(lookup, bytes);
}

/* One of several peers keeps only its share, unless it has room for everything. */
static void choose_fetch_size(struct lookup *lookup)
{
    uint64_t bytes = lookup->ctx->dataset_bytes;
    unsigned sharing = lookup->peers ? lookup->peers->sharing(lookup->peers->peers) : 0;
    lookup->keeps_all = sharing == 0 || can_hold(lookup, bytes);
    lookup->takes_peers_blocks = lookup->keeps_all && takes_blocks_of(lookup, bytes);
    lookup->takes_blocks =
        sharing == 0 ? lookup->takes_peers_blocks : takes_blocks_of(lookup, bytes / sharing);
}

static struct peer *owner_of(const struct lookup *lookup, uint32_t number, uint64_t offset)
{
    if (!lookup->peers)
        return NULL;
    struct object object = object_versions_object(lookup->ctx->versions, number);
    return lookup->peers->owner(lookup->peers->peers, &object, offset);
}

/* A disk that falls far behind loses entries, and does not hold readers up. */
static struct admission admit(const struct lookup *lookup, struct peer *owner, struct extent extent,
                              uint64_t admit_priority)
{
    struct admission admission = {owner, admit_priority, false, false};
    if (owner && !lookup->keeps_all)
        return admission;
    admission.in_ram = ram_tier_make_room(lookup->ram, extent_size(extent), admit_priority);
    admission.on_disk =
        lookup->disk &&
        (admission.in_ram || lookup->ram->staged_bytes[STAGING_READS] < 2 * STAGING_LIMIT) &&
        disk_would_take(lookup->disk, extent_size(extent), admit_priority);
    return admission;
}

static size_t miss_count(const struct lookup *lookup)
{
    return lookup->misses.size / sizeof(struct miss);
}

/* Completes `miss` with a pending entry for the extent, and returns that entry or NULL. */
static struct cache_entry *add_miss(struct lookup *lookup, struct miss miss, struct extent extent,
                                    struct cache_key key, struct admission admission,
                                    enum staging staging)
{
    const struct lookup_ctx *ctx = lookup->ctx;
    bool asks_peers = ctx->asks_peers && !bitset_has(&ctx->avoids_peers, miss.object);
    miss.peer = asks_peers ? admission.owner : NULL;
    miss.rank = miss_count(lookup);
    struct miss *added = buffer_extend(&lookup->misses, sizeof(miss));
    miss.entry =
        added ? ram_tier_add(lookup->ram, key, extent_size(extent), admission.in_ram, staging)
              : NULL;
    if (!miss.entry) {
        lookup->misses.size = miss.rank * sizeof(miss);
        return NULL;
    }
    miss.entry->offset = extent.start;
    miss.entry->admit_priority = admission.admit_priority;
    miss.entry->awaits_disk = admission.on_disk;
    miss.entry->origin = miss.peer ? TIER_PEER : TIER_SOURCE;
    *added = miss;
    return miss.entry;
}

/* Sets the block's `kind`. A whole block that no tier would keep is not worth fetching. */
static struct admission choose_extent(const struct lookup *lookup, struct block_read *block)
{
    const struct extent *extents = block->extents;
    bool wants_half = extent_size(extents[EXTENT_FILE]) <= 2 * extent_size(extents[EXTENT_WANTED]);
    enum extent_kind sample = wants_half ? EXTENT_FILE : EXTENT_WANTED;
    struct peer *owner =
        lookup->purpose == LOOKUP_FOR_PEER ? NULL : owner_of(lookup, block->object, block->offset);
    /* Misses count by sample: a block is wanted many times an epoch, which proves nothing stale. */
    uint64_t admit_priority = policy_note_miss(lookup->policy, block->keys[sample].slot);
    if (owner ? lookup->takes_peers_blocks : lookup->takes_blocks) {
        block->kind = EXTENT_BLOCK;
        struct admission admission = admit(lookup, owner, extents[EXTENT_BLOCK], admit_priority);
        if (admission.in_ram || admission.on_disk || lookup->policy->fetch == FETCH_BLOCKS)
            return admission;
    }
    block->kind = sample;
    return admit(lookup, owner, extents[sample], admit_priority);
}

/* Gives the block a pending entry, unless it is only read ahead and there is no room. */
static int handle_miss(struct lookup *lookup, struct block_read *block)
{
    bool is_prefetch = lookup->purpose == LOOKUP_PREFETCH;
    if (!is_prefetch) {
        lookup->ctx->cold_ranges_left = COLD_RANGES;
        lookup->is_staging_full =
            lookup->is_staging_full || !ram_tier_can_stage(lookup->ram, STAGING_READS);
        if (lookup->is_staging_full && !block->destination)
            return 0;
    }
    struct admission admission = choose_extent(lookup, block);
    struct miss miss = {.object = block->object,
                        .version = &block->version,
                        .priority = block->destination ? PRIORITY_DEMAND : PRIORITY_AHEAD};
    enum staging staging = STAGING_READS;
    if (is_prefetch) {
        staging = admission.in_ram || admission.on_disk ? STAGING_FILL : STAGING_PREFETCH;
        miss.priority = PRIORITY_BACKGROUND;
        if (!ram_tier_can_stage(lookup->ram, staging) && staging == STAGING_PREFETCH &&
            miss_count(lookup) == 0)
            return -ENOSPC;
    }
    lookup->ctx->missed_bytes += block->size;
    lookup->ctx->miss_count++;
    block->entry = add_miss(lookup, miss, block->extents[block->kind], block->keys[block->kind],
                            admission, staging);
    if (!block->entry)
        return -ENOMEM;
    block->entry->is_fresh = !is_prefetch;
    return 0;
}

/* What the RAM tier will keep costs no other memory. So it may pass the limit on staging, by as
 * much as the source brings in a second. */
static bool may_overfill(const struct lookup *lookup)
{
    uint64_t rate = rate_meter_per_second(&lookup->ram->arrivals, clock_ms());
    return lookup->ram->staged_bytes[STAGING_FILL] < MIN(rate, MOST_FILL_BYTES);
}

/* Returns whether there is room for more. The far span shares the request of a miss that nobody
 * waits for yet, and otherwise follows in the background. */
static bool add_blocks_around(struct lookup *lookup, struct miss miss, uint64_t span)
{
    bool is_near = span == NEAR_SPAN;
    enum staging staging = is_near ? STAGING_READS : STAGING_FILL;
    bool has_room = ram_tier_can_stage(lookup->ram, staging);
    if (!has_room && !is_near && !may_overfill(lookup))
        return false;
    miss.priority =
        is_near || miss.priority == PRIORITY_AHEAD ? PRIORITY_AHEAD : PRIORITY_BACKGROUND;
    uint64_t first = miss.entry->offset / span * span;
    uint64_t end = MIN(first + span, miss.version->size);
    for (uint64_t start = first; start < end; start += CACHE_BLOCK) {
        struct extent extent = block_at(start, end);
        struct cache_key key = extent_key(miss.version->key, extent);
        if (ram_tier_find(lookup->ram, key) ||
            (lookup->disk && disk_find(lookup->disk, key.slot) != 0))
            continue;
        struct peer *owner = owner_of(lookup, miss.object, start);
        if (owner && (!lookup->takes_peers_blocks || lookup->purpose == LOOKUP_FOR_PEER))
            continue;
        struct admission admission = admit(lookup, owner, extent, 0);
        bool is_kept = admission.in_ram || (admission.on_disk && has_room);
        if (!is_kept || !add_miss(lookup, miss, extent, key, admission, staging))
            return false;
    }
    return true;
}

static void add_neighbours(struct lookup *lookup)
{
    const uint64_t spans[] = {NEAR_SPAN, FAR_SPAN};
    size_t count = miss_count(lookup);
    for (size_t pass = 0; pass < COUNT_OF(spans); pass++) {
        for (size_t i = 0; i < count; i++) {
            if (!add_blocks_around(lookup, ((struct miss *)lookup->misses.data)[i], spans[pass]))
                break;
        }
    }
}

/* Lets the blocks that a sequential reader has left behind be dropped. */
static void mark_passed(const struct lookup *lookup, const struct block_read *block)
{
    uint64_t end = block->extents[EXTENT_BLOCK].start;
    for (int i = 0; i < PASSED_BLOCKS && end > 0; i++, end -= CACHE_BLOCK) {
        struct cache_key key = cache_key(block->version.key, end - CACHE_BLOCK, CACHE_BLOCK);
        struct cache_entry *entry = ram_tier_find(lookup->ram, key);
        if (entry)
            entry->needed_until_ms = 0;
    }
}

/* A ready entry is best, then a record on the disk, and then an entry that is still pending. */
static int look_up_block(struct lookup *lookup, struct block_read *block)
{
    if (block->is_streamed)
        mark_passed(lookup, block);
    block->entry = find_in_ram(lookup->ram, block, true);
    if (!block->entry && lookup->disk && !block->skips_disk && find_on_disk(lookup->disk, block)) {
        if (block->destination)
            writeback_promote(cache_writeback(lookup->ctx->cache), block->keys[block->kind],
                              extent_size(block->extents[block->kind]));
        return 0;
    }
    if (!block->entry)
        block->entry = find_in_ram(lookup->ram, block, false);
    if (!block->entry)
        TRY(handle_miss(lookup, block));

    struct cache_entry *entry = TAKE(block->entry);
    if (!entry || (!block->destination && lookup->purpose != LOOKUP_PREFETCH))
        return 0;
    block->had_to_wait = entry->state != ENTRY_READY;
    if (block->had_to_wait && lookup->purpose == LOOKUP_FOR_PEER && entry->origin == TIER_PEER)
        return -EDEADLK;
    block->entry = entry;
    entry->references++;
    entry->last_use = lookup->policy->now;
    if (block->had_to_wait && block->destination)
        fetch_promote(entry);
    return 0;
}

int lookup_run(struct lookup_ctx *ctx, struct block_read *blocks, size_t count,
               enum lookup_purpose purpose)
{
    struct lookup lookup = {.ctx = ctx,
                            .policy = cache_policy(ctx->cache),
                            .ram = cache_ram(ctx->cache),
                            .disk = cache_disk(ctx->cache),
                            .peers = cache_peers(ctx->cache),
                            .purpose = purpose};
    int result = 0;
    pthread_mutex_lock(&lookup.ram->mutex);
    choose_fetch_size(&lookup);
    for (size_t i = 0; i < count && result == 0; i++)
        result = look_up_block(&lookup, &blocks[i]);
    if (lookup.takes_blocks && purpose != LOOKUP_PREFETCH)
        add_neighbours(&lookup);
    struct peer_fetch *for_peers = fetch_start(
        ctx->cache, ctx->versions, (struct miss *)lookup.misses.data, miss_count(&lookup));
    pthread_mutex_unlock(&lookup.ram->mutex);
    if (lookup.peers && for_peers)
        lookup.peers->start(lookup.peers->peers, for_peers);
    buffer_release(&lookup.misses);
    return result;
}

/* The last entry usually comes last, so starting there saves being woken for each. */
int lookup_wait(struct cache *cache, const struct block_read *blocks, size_t count,
                enum lookup_purpose purpose, int64_t deadline_ms, uint32_t *late)
{
    struct ram_tier *ram = cache_ram(cache);
    LOCKED(&ram->mutex);
    for (size_t i = count; i-- > 0;) {
        struct cache_entry *entry = blocks[i].entry;
        while (entry && (entry->state == ENTRY_PENDING ||
                         (purpose == LOOKUP_PREFETCH && entry->awaits_disk))) {
            *late = blocks[i].object;
            entry->is_awaited = true;
            TRY(cancel_cond_wait(&ram->changed, &ram->mutex, deadline_ms));
        }
    }
    return 0;
}

void lookup_release(struct cache *cache, struct block_read *blocks, size_t count,
                    enum lookup_purpose purpose)
{
    struct ram_tier *ram = cache_ram(cache);
    struct served served[TIER_COUNT] = {0};
    int64_t needed_until_ms = clock_ms() + PARTLY_READ_LIFE_MS;
    LOCKED(&ram->mutex);
    for (struct block_read *block = blocks; block < blocks + count; block++) {
        struct cache_entry *entry = TAKE(block->entry);
        if (!entry)
            continue;
        if (block->destination && entry->state == ENTRY_READY) {
            bool is_hit = entry->is_kept && !entry->is_fresh && !block->had_to_wait;
            enum tier tier = is_hit ? TIER_RAM : entry->origin;
            served[tier].hits++;
            served[tier].bytes += block->size;
            entry->is_fresh = false;
            entry->needed_until_ms = needed_until_ms;
            entry->is_finished |= block_read_skipped(block) + block->size == entry->size;
            ram_tier_settle(ram, entry);
        }
        ram_tier_release(ram, entry);
    }
    for (enum tier tier = 0; tier < TIER_COUNT && purpose != LOOKUP_FOR_PEER; tier++)
        counters_add_served(tier, served[tier].hits, served[tier].bytes);
}

/* An entry that is on its way to the disk must arrive first, or it would come back from there. */
static int evict_from_ram(struct ram_tier *ram, struct cache_key key, int64_t deadline_ms)
{
    LOCKED(&ram->mutex);
    struct cache_entry *entry;
    while ((entry = ram_tier_find(ram, key)) &&
           (entry->state == ENTRY_PENDING || entry->awaits_disk)) {
        entry->is_awaited = true;
        fetch_promote(entry);
        TRY(cancel_cond_wait(&ram->changed, &ram->mutex, deadline_ms));
    }
    if (entry)
        ram_tier_drop(ram, entry);
    return 0;
}

/* RAM comes last as well as first, since the record may be promoted until it is removed. */
int lookup_evict(struct cache *cache, const struct block_read *block, int64_t deadline_ms)
{
    struct disk *disk = cache_disk(cache);
    for (enum extent_kind kind = 0; kind < EXTENT_COUNT; kind++) {
        if (repeats(block, kind))
            continue;
        TRY(evict_from_ram(cache_ram(cache), block->keys[kind], deadline_ms));
        if (disk) {
            disk_remove(disk, block->keys[kind].slot);
            TRY(evict_from_ram(cache_ram(cache), block->keys[kind], deadline_ms));
        }
    }
    return 0;
}
