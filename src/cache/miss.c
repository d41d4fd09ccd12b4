#include "cache/miss.h"

#include "base/clock.h"
#include "cluster/peer_format.h"

/* A block that is missed takes this much around it along, and its whole run if there is room. */
#define NEAR_BYTES MIB
#define RUN_BYTES (4 * MIB)
#define BYTES_BEFORE_BLOCKS (4 * MIB)
#define MOST_FILL_BYTES (4 * WINDOW_BYTES)

enum {
    ASYNC_COUNTDOWN = 16384,
    SHARE_BEFORE_BLOCKS = 32,
    /* Tiny samples cost their requests, and not their bytes. */
    MISSES_BEFORE_BLOCKS = 512,
};

struct admission {
    struct peer *owner; /* NULL: this process */
    uint64_t admit_priority;
    bool in_memory;
    bool on_disk;
};

static struct peer *owner_of(const struct lookup *lookup, uint32_t number, uint64_t offset)
{
    if (!lookup->cache->peers)
        return NULL;
    struct object object =
        lookup->fetch_policy->catalog.find(lookup->fetch_policy->catalog.context, number);
    return peers_owner(lookup->cache->peers, peer_placement(&object, offset));
}

/* A disk that falls far behind loses pieces, and does not hold readers up. */
static struct admission admit(const struct lookup *lookup, struct peer *owner, uint32_t size,
                              uint64_t admit_priority)
{
    struct admission admission = {owner, admit_priority, false, false};
    if (owner && !lookup->keeps_all)
        return admission;
    admission.in_memory = ram_tier_make_room(lookup->memory, size, admit_priority);
    admission.on_disk =
        lookup->disk &&
        (admission.in_memory || lookup->memory->window_bytes[WINDOW_READS] < 2 * WINDOW_BYTES) &&
        disk_would_take(lookup->disk, size, admit_priority);
    return admission;
}

static struct cache_entry *order_piece(struct lookup *lookup, uint32_t object,
                                       const struct object_version *binding, struct extent extent,
                                       struct cache_key key, struct admission admission,
                                       enum priority priority, enum window_kind window)
{
    struct miss *order = buffer_extend(&lookup->orders, sizeof(*order));
    if (!order)
        return NULL;
    struct cache_entry *piece =
        ram_tier_add(lookup->memory, key, size_of(extent), admission.in_memory, window);
    if (!piece) {
        lookup->orders.size -= sizeof(*order);
        return NULL;
    }
    piece->admit_priority = admission.admit_priority;
    piece->awaits_disk = admission.on_disk;
    piece->is_fresh = priority != PRIORITY_BACKGROUND;
    const struct fetch_policy *fetch_policy = lookup->fetch_policy;
    bool asks_peers = fetch_policy->asks_peers && !bitset_has(&fetch_policy->avoids_peers, object);
    struct peer *peer = asks_peers ? admission.owner : NULL;
    piece->origin = peer ? TIER_PEER : TIER_SOURCE;
    *order = (struct miss){piece, object, binding, peer, priority, extent.start, 0};
    return piece;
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
    if (admission->in_memory || admission->on_disk ||
        lookup->cache->options.fetch == FETCH_BLOCKS || !takes_block)
        return chosen;
    *admission = admit(lookup, owner, size_of(part->extents[sample]), admit_priority);
    return sample;
}

int miss_start(struct lookup *lookup, struct block_read *part)
{
    bool is_prefetch = lookup->purpose == LOOKUP_PREFETCH;
    if (!is_prefetch) {
        lookup->fetch_policy->async_countdown_left = ASYNC_COUNTDOWN;
        lookup->is_window_full =
            lookup->is_window_full || !ram_tier_window_has_room(lookup->memory, WINDOW_READS);
        if (lookup->is_window_full && !part->destination)
            return 0;
    }
    struct admission admission;
    int kind = choose_extent(lookup, part, &admission);
    enum window_kind window = WINDOW_READS;
    enum priority priority = part->destination ? PRIORITY_DEMAND : PRIORITY_AHEAD;
    if (is_prefetch) {
        window = admission.in_memory || admission.on_disk ? WINDOW_FILL : WINDOW_PARKED;
        priority = PRIORITY_BACKGROUND;
        if (!ram_tier_window_has_room(lookup->memory, window) && window == WINDOW_PARKED &&
            lookup->orders.size == 0)
            return -ENOSPC;
    }
    lookup->fetch_policy->missed_bytes += part->size;
    lookup->fetch_policy->miss_count++;
    set_range(part, kind);
    part->piece = order_piece(lookup, part->object, &part->binding, part->extents[kind],
                              part->keys[kind], admission, priority, window);
    return part->piece ? 0 : -ENOMEM;
}

/* What the RAM tier will keep costs no other memory, so a source that is fast enough to bring it
 * within a second may have more than a window of it under way. */
static bool may_overfill(const struct lookup *lookup)
{
    uint64_t rate = rate_meter_per_second(&lookup->cache->rate_meter, clock_ms());
    return lookup->memory->window_bytes[WINDOW_FILL] < MIN(rate, MOST_FILL_BYTES);
}

/* Returns whether there is room for more. A run shares the request of a miss that nobody waits for
 * yet, and otherwise follows in the background. */
static bool order_neighbours(struct lookup *lookup, struct miss missed, uint64_t span)
{
    bool is_near = span == NEAR_BYTES;
    enum priority priority =
        is_near || missed.priority == PRIORITY_AHEAD ? PRIORITY_AHEAD : PRIORITY_BACKGROUND;
    enum window_kind window = is_near ? WINDOW_READS : WINDOW_FILL;
    bool has_room = ram_tier_window_has_room(lookup->memory, window);
    uint64_t first = missed.offset / span * span;
    if (!has_room && !is_near && !may_overfill(lookup))
        return false;
    for (uint64_t start = first; start < MIN(first + span, missed.binding->size);
         start += CACHE_BLOCK) {
        struct extent block = block_at(start, missed.binding->size);
        struct cache_key key = key_of(missed.binding, block);
        if (ram_tier_find(lookup->memory, key) ||
            (lookup->disk && disk_find(lookup->disk, key.slot) != 0))
            continue;
        struct peer *owner = owner_of(lookup, missed.object, start);
        if (owner && (!lookup->takes_all_blocks || lookup->purpose == LOOKUP_FOR_PEER))
            continue;
        struct admission admission = admit(lookup, owner, size_of(block), 0);
        if (!admission.in_memory && !(admission.on_disk && has_room))
            return false;
        struct cache_entry *piece = order_piece(lookup, missed.object, missed.binding, block, key,
                                                admission, priority, window);
        if (!piece)
            return false;
        piece->is_fresh = false;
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
    return bytes > 0 && (needed <= lookup->memory->capacity ||
                         (lookup->disk && needed <= disk_capacity(lookup->disk)));
}

static bool takes_blocks_of(const struct lookup *lookup, uint64_t bytes)
{
    enum fetch_mode mode = lookup->cache->options.fetch;
    if (bytes == 0 || mode != FETCH_AUTO)
        return bytes > 0 && mode == FETCH_BLOCKS;
    const struct fetch_policy *fetch_policy = lookup->fetch_policy;
    return (fetch_policy->missed_bytes >= trial_bytes(bytes) ||
            fetch_policy->miss_count >= MISSES_BEFORE_BLOCKS) &&
           can_hold(lookup, bytes);
}

/* A member of a cluster keeps only its share, unless it has room for everything. */
void miss_choose_fetch_size(struct lookup *lookup)
{
    uint64_t dataset_bytes = lookup->fetch_policy->dataset_bytes;
    unsigned sharing = lookup->cache->peers ? peers_sharing(lookup->cache->peers) : 0;
    lookup->keeps_all = sharing == 0 || can_hold(lookup, dataset_bytes);
    lookup->takes_all_blocks = lookup->keeps_all && takes_blocks_of(lookup, dataset_bytes);
    lookup->takes_blocks =
        sharing == 0 ? lookup->takes_all_blocks : takes_blocks_of(lookup, dataset_bytes / sharing);
}

void miss_add_neighbours(struct lookup *lookup)
{
    size_t missed_count = lookup->takes_blocks && lookup->purpose != LOOKUP_PREFETCH
                              ? lookup->orders.size / sizeof(struct miss)
                              : 0;
    const uint64_t spans[] = {NEAR_BYTES, RUN_BYTES};
    for (size_t pass = 0; pass < COUNT_OF(spans); pass++) {
        for (size_t i = 0; i < missed_count; i++) {
            if (!order_neighbours(lookup, ((struct miss *)lookup->orders.data)[i], spans[pass]))
                break;
        }
    }
}
