#include "cache/miss.h"

#include "base/clock.h"
#include "cluster/peer_format.h"

/* A block that is missed takes this much around it along, and its whole run if there is room. */
#define NEAR_BYTES MIB
#define RUN_BYTES (4 * MIB)
#define BYTES_BEFORE_BLOCKS (4 * MIB)
#define MOST_FILL_BYTES (4 * STAGING_LIMIT)

enum {
    ASYNC_COUNTDOWN = 16384,
    SHARE_BEFORE_BLOCKS = 32,
    /* Tiny samples cost their requests, and not their bytes. */
    MISSES_BEFORE_BLOCKS = 512,
};

struct admission {
    struct peer *owner; /* NULL: this process */
    uint64_t admit_priority;
    bool in_ram;
    bool on_disk;
};

static struct peer *owner_of(const struct lookup *lookup, uint32_t number, uint64_t offset)
{
    if (!lookup->cache->peers)
        return NULL;
    struct object object = lookup->ctx->catalog.find(lookup->ctx->catalog.context, number);
    return peers_owner(lookup->cache->peers, peer_placement(&object, offset));
}

/* A disk that falls far behind loses entries, and does not hold readers up. */
static struct admission admit(const struct lookup *lookup, struct peer *owner, uint32_t size,
                              uint64_t admit_priority)
{
    struct admission admission = {owner, admit_priority, false, false};
    if (owner && !lookup->keeps_all)
        return admission;
    admission.in_ram = ram_tier_make_room(lookup->ram, size, admit_priority);
    admission.on_disk =
        lookup->disk &&
        (admission.in_ram || lookup->ram->staged_bytes[STAGING_READS] < 2 * STAGING_LIMIT) &&
        disk_would_take(lookup->disk, size, admit_priority);
    return admission;
}

static struct cache_entry *add_miss(struct lookup *lookup, uint32_t object,
                                    const struct object_version *version, struct extent extent,
                                    struct cache_key key, struct admission admission,
                                    enum priority priority, enum staging staging)
{
    struct miss *miss = buffer_extend(&lookup->misses, sizeof(*miss));
    if (!miss)
        return NULL;
    struct cache_entry *entry =
        ram_tier_add(lookup->ram, key, size_of(extent), admission.in_ram, staging);
    if (!entry) {
        lookup->misses.size -= sizeof(*miss);
        return NULL;
    }
    entry->admit_priority = admission.admit_priority;
    entry->awaits_disk = admission.on_disk;
    entry->is_fresh = priority != PRIORITY_BACKGROUND;
    const struct lookup_ctx *ctx = lookup->ctx;
    bool asks_peers = ctx->asks_peers && !bitset_has(&ctx->avoids_peers, object);
    struct peer *peer = asks_peers ? admission.owner : NULL;
    entry->origin = peer ? TIER_PEER : TIER_SOURCE;
    *miss = (struct miss){entry, object, version, peer, priority, extent.start, 0};
    return entry;
}

static int choose_extent(const struct lookup *lookup, const struct block_read *part,
                         struct admission *admission)
{
    struct extent file = part->extents[EXTENT_FILE];
    struct extent wanted = part->extents[EXTENT_WANTED];
    int sample = size_of(file) <= 2 * size_of(wanted) ? EXTENT_FILE : EXTENT_WANTED;
    struct peer *owner =
        lookup->purpose == LOOKUP_FOR_PEER ? NULL : owner_of(lookup, part->object, part->offset);
    bool takes_block = owner ? lookup->takes_all_blocks : lookup->takes_blocks;
    int chosen = takes_block ? EXTENT_BLOCK : sample;
    /* Misses count by sample: a block is wanted many times an epoch, which proves nothing stale. */
    uint64_t admit_priority = policy_note_miss(&lookup->cache->policy, part->keys[sample].slot);
    *admission = admit(lookup, owner, size_of(part->extents[chosen]), admit_priority);
    if (admission->in_ram || admission->on_disk || lookup->cache->options.fetch == FETCH_BLOCKS ||
        !takes_block)
        return chosen;
    *admission = admit(lookup, owner, size_of(part->extents[sample]), admit_priority);
    return sample;
}

int miss_start(struct lookup *lookup, struct block_read *part)
{
    bool is_prefetch = lookup->purpose == LOOKUP_PREFETCH;
    if (!is_prefetch) {
        lookup->ctx->async_countdown_left = ASYNC_COUNTDOWN;
        lookup->is_staging_full =
            lookup->is_staging_full || !ram_tier_can_stage(lookup->ram, STAGING_READS);
        if (lookup->is_staging_full && !part->destination)
            return 0;
    }
    struct admission admission;
    int kind = choose_extent(lookup, part, &admission);
    enum staging staging = STAGING_READS;
    enum priority priority = part->destination ? PRIORITY_DEMAND : PRIORITY_AHEAD;
    if (is_prefetch) {
        staging = admission.in_ram || admission.on_disk ? STAGING_FILL : STAGING_PREFETCH;
        priority = PRIORITY_BACKGROUND;
        if (!ram_tier_can_stage(lookup->ram, staging) && staging == STAGING_PREFETCH &&
            lookup->misses.size == 0)
            return -ENOSPC;
    }
    lookup->ctx->missed_bytes += part->size;
    lookup->ctx->miss_count++;
    set_range(part, kind);
    part->entry = add_miss(lookup, part->object, &part->version, part->extents[kind],
                           part->keys[kind], admission, priority, staging);
    return part->entry ? 0 : -ENOMEM;
}

/* What the RAM tier will keep costs no other memory, so a source that is fast enough to bring it
 * within a second may have more than a window of it under way. */
static bool may_overfill(const struct lookup *lookup)
{
    uint64_t rate = rate_meter_per_second(&lookup->cache->rate_meter, clock_ms());
    return lookup->ram->staged_bytes[STAGING_FILL] < MIN(rate, MOST_FILL_BYTES);
}

/* Returns whether there is room for more. A run shares the request of a miss that nobody waits for
 * yet, and otherwise follows in the background. */
static bool add_blocks_around(struct lookup *lookup, struct miss missed, uint64_t span)
{
    bool is_near = span == NEAR_BYTES;
    enum priority priority =
        is_near || missed.priority == PRIORITY_AHEAD ? PRIORITY_AHEAD : PRIORITY_BACKGROUND;
    enum staging staging = is_near ? STAGING_READS : STAGING_FILL;
    bool has_room = ram_tier_can_stage(lookup->ram, staging);
    uint64_t first = missed.offset / span * span;
    if (!has_room && !is_near && !may_overfill(lookup))
        return false;
    for (uint64_t start = first; start < MIN(first + span, missed.version->size);
         start += CACHE_BLOCK) {
        struct extent block = block_at(start, missed.version->size);
        struct cache_key key = key_of(missed.version, block);
        if (ram_tier_find(lookup->ram, key) ||
            (lookup->disk && disk_find(lookup->disk, key.slot) != 0))
            continue;
        struct peer *owner = owner_of(lookup, missed.object, start);
        if (owner && (!lookup->takes_all_blocks || lookup->purpose == LOOKUP_FOR_PEER))
            continue;
        struct admission admission = admit(lookup, owner, size_of(block), 0);
        if (!admission.in_ram && !(admission.on_disk && has_room))
            return false;
        struct cache_entry *entry = add_miss(lookup, missed.object, missed.version, block, key,
                                             admission, priority, staging);
        if (!entry)
            return false;
        entry->is_fresh = false;
    }
    return true;
}

static uint64_t trial_bytes(uint64_t held_bytes)
{
    return MIN(held_bytes / SHARE_BEFORE_BLOCKS, BYTES_BEFORE_BLOCKS);
}

/* The samples that are fetched before blocks are stay in the tier too. */
static bool can_hold(const struct lookup *lookup, uint64_t bytes)
{
    uint64_t needed = bytes + bytes / 16 + trial_bytes(bytes);
    return bytes > 0 && (needed <= lookup->ram->capacity ||
                         (lookup->disk && needed <= disk_capacity(lookup->disk)));
}

static bool takes_blocks_of(const struct lookup *lookup, uint64_t bytes)
{
    enum fetch_mode mode = lookup->cache->options.fetch;
    if (bytes == 0 || mode != FETCH_AUTO)
        return bytes > 0 && mode == FETCH_BLOCKS;
    const struct lookup_ctx *ctx = lookup->ctx;
    return (ctx->missed_bytes >= trial_bytes(bytes) || ctx->miss_count >= MISSES_BEFORE_BLOCKS) &&
           can_hold(lookup, bytes);
}

/* A member of a cluster keeps only its share, unless it has room for everything. */
void miss_choose_fetch_size(struct lookup *lookup)
{
    uint64_t dataset_bytes = lookup->ctx->dataset_bytes;
    unsigned sharing = lookup->cache->peers ? peers_sharing(lookup->cache->peers) : 0;
    lookup->keeps_all = sharing == 0 || can_hold(lookup, dataset_bytes);
    lookup->takes_all_blocks = lookup->keeps_all && takes_blocks_of(lookup, dataset_bytes);
    lookup->takes_blocks =
        sharing == 0 ? lookup->takes_all_blocks : takes_blocks_of(lookup, dataset_bytes / sharing);
}

void miss_add_neighbours(struct lookup *lookup)
{
    size_t missed_count = lookup->takes_blocks && lookup->purpose != LOOKUP_PREFETCH
                              ? lookup->misses.size / sizeof(struct miss)
                              : 0;
    const uint64_t spans[] = {NEAR_BYTES, RUN_BYTES};
    for (size_t pass = 0; pass < COUNT_OF(spans); pass++) {
        for (size_t i = 0; i < missed_count; i++) {
            if (!add_blocks_around(lookup, ((struct miss *)lookup->misses.data)[i], spans[pass]))
                break;
        }
    }
}
