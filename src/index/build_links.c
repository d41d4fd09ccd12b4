/* A hard link takes what its target was at that point in the archive, even if a later member
 * replaced the target. Links are resolved in the order they were added, so one may point to
 * another. */
#include "base/log.h"
#include "index/build.h"

/* What node `number`'s path held just before entry `order` was added, or NULL. */
static struct index_node *version_before(const struct index_build *draft, uint32_t number,
                                         uint64_t order)
{
    if (number == INDEX_NONE)
        return NULL;
    if (draft_origin(draft, number)->order < order)
        return draft_node(draft, number);

    struct draft_entry *losers = (struct draft_entry *)draft->replaced.data;
    size_t low = 0;
    size_t high = draft->replaced.size / sizeof(*losers);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct origin *origin = &losers[middle].origin;
        if (origin->node < number || (origin->node == number && origin->order < order))
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && losers[low - 1].origin.node == number ? &losers[low - 1].node : NULL;
}

/* An archive may name a link before its target; then the target's last version is meant. */
static struct index_node *find_target(const struct index_build *draft, struct slice path,
                                      uint64_t order, uint32_t archive)
{
    uint32_t number = draft_find(draft, path);
    /* Each archive stands alone, so that any one can be reused or dropped. */
    if (number != INDEX_NONE && archive != INDEX_NONE &&
        draft_origin(draft, number)->object != archive)
        return NULL;
    struct index_node *target = version_before(draft, number, order);
    if (!target && number != INDEX_NONE)
        target = draft_node(draft, number);
    return target && target->mode != 0 && !S_ISDIR(target->mode) ? target : NULL;
}

static void resolve_link(struct index_build *draft, struct slice path, struct slice target_path,
                         uint64_t order)
{
    uint32_t number = draft_find(draft, path);
    if (S_ISDIR(draft_node(draft, number)->mode))
        return;
    struct index_node *link = version_before(draft, number, order + 1);
    struct index_node *target =
        find_target(draft, target_path, order, draft_origin(draft, number)->object);
    if (!target) {
        log_line("%s: %.*s is left out: it is a hard link to %.*s, which is missing",
                 draft_object_path(draft, draft_origin(draft, number)->object), SLICE_ARG(path),
                 SLICE_ARG(target_path));
        return;
    }
    bool is_visible = link == draft_node(draft, number);
    if (is_visible && target->inode == INDEX_NONE)
        target->inode = number;

    struct index_node resolved = *target;
    resolved.path_offset = link->path_offset;
    resolved.path_size = link->path_size;
    resolved.link_count = 1;
    *link = resolved;
    if (is_visible && link->inode != number)
        draft_node(draft, link->inode)->link_count++;
}

void draft_resolve_links(struct index_build *draft)
{
    for (uint64_t position = 0; position < draft->links.size;) {
        struct draft_link link;
        memcpy(&link, draft->links.data + position, sizeof(link));
        struct slice path = {draft->links.data + position + sizeof(link), link.path_size};
        struct slice target = {path.data + path.size, link.target_size};
        resolve_link(draft, path, target, link.order);
        position += sizeof(link) + path.size + target.size;
    }
}
