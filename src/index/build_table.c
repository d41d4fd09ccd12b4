#include "base/hash.h"
#include "base/log.h"
#include "base/number.h"
#include "index/build.h"

enum {
    /* Slots are fetched this many nodes early, so a table larger than the CPU's cache costs little.
     */
    LOOKAHEAD = 16
};

static struct slice path_of(const struct index_build *draft, uint32_t number)
{
    return draft_path(draft, draft_node(draft, number));
}

static struct index_slot *home_slot(const struct index_build *draft, uint64_t hash)
{
    const struct tmp_array *table = &draft->arrays[INDEX_TABLE];
    return (struct index_slot *)table->data +
           index_home_slot(hash, table->size / sizeof(struct index_slot));
}

/* The slot that holds `path`, or the empty one where it belongs. */
static struct index_slot *find_slot(const struct index_build *draft, struct slice path,
                                    uint64_t hash)
{
    const struct tmp_array *table = &draft->arrays[INDEX_TABLE];
    struct index_slot *slot = home_slot(draft, hash);
    while (slot->node_plus_one != 0 &&
           (slot->tag != (uint32_t)hash ||
            !slice_equal(path_of(draft, slot->node_plus_one - 1), path))) {
        if ((char *)++slot == table->data + table->size)
            slot = (struct index_slot *)table->data;
    }
    return slot;
}

uint32_t draft_find(const struct index_build *draft, struct slice path)
{
    return find_slot(draft, path, hash_bytes(path.data, path.size))->node_plus_one - 1;
}

/* A store lets a key be a prefix too. */
static bool is_loose_key(const struct index_build *draft, uint32_t object)
{
    unsigned telling = INDEX_OBJECT_REMOTE | INDEX_OBJECT_ARCHIVE;
    return object != INDEX_NONE &&
           (draft_object(draft, object)->flags & telling) == INDEX_OBJECT_REMOTE;
}

/* The later one wins, but as with tar, a file never replaces a directory that holds something. */
static int settle_clash(struct index_build *draft, struct index_slot *slot, uint32_t directory,
                        struct error *error)
{
    uint32_t file = slot->node_plus_one - 1;
    const struct origin *file_origin = draft_origin(draft, file);
    const struct origin *directory_origin = draft_origin(draft, directory);
    struct slice path = path_of(draft, file);
    bool is_key = is_loose_key(draft, file_origin->object);
    if (file_origin->object != directory_origin->object && !is_key)
        return draft_refuse_clash(draft, path, file_origin->object, directory_origin->object,
                                  error);

    bool file_is_later = file_origin->order > directory_origin->order;
    if (file_is_later && !is_key && draft_node(draft, directory)->end == directory + 1) {
        draft_node(draft, directory)->mode = 0;
        draft_node(draft, draft_find(draft, path_parent(path)))->link_count--;
        return 0;
    }
    log_line("%s: %.*s is both a file and a directory; the directory is kept",
             draft_object_path(draft, file_origin->object), SLICE_ARG(path));
    draft_node(draft, file)->mode = 0;
    slot->node_plus_one = directory + 1;
    return 0;
}

static int insert(struct index_build *draft, uint32_t number, uint64_t hash, struct error *error)
{
    struct index_slot *slot = find_slot(draft, path_of(draft, number), hash);
    if (slot->node_plus_one != 0)
        return settle_clash(draft, slot, number, error);
    *slot = (struct index_slot){.tag = (uint32_t)hash, .node_plus_one = number + 1};
    return 0;
}

int draft_write_table(struct index_build *draft, struct error *error)
{
    uint32_t count = draft_node_count(draft);
    uint64_t slot_count = (uint64_t)count + count / 2 + 1;
    TRY(tmp_array_map_zeroes(&draft->arrays[INDEX_TABLE], slot_count * sizeof(struct index_slot)));

    uint64_t hashes[LOOKAHEAD] = {0};
    for (uint32_t number = 0; number < count + LOOKAHEAD; number++) {
        uint64_t *hash = &hashes[number % LOOKAHEAD];
        if (number >= LOOKAHEAD)
            TRY(insert(draft, number - LOOKAHEAD, *hash, error));
        if (number < count) {
            struct slice path = path_of(draft, number);
            *hash = hash_bytes(path.data, path.size);
            __builtin_prefetch(home_slot(draft, *hash), 1);
        }
    }
    return 0;
}
