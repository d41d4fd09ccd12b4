#include "base/hash.h"
#include "index/build.h"

/* Owners, permissions and directories' times are left out, since copying a dataset changes them. */
static uint64_t add_to_id(const struct index_build *draft, uint64_t id,
                          const struct index_node *node)
{
    uint64_t facts[5] = {node->mode & S_IFMT};
    if (S_ISLNK(node->mode)) {
        facts[1] = hash_bytes(draft->arrays[INDEX_STRINGS].data + node->offset, node->size);
    } else if (S_ISREG(node->mode)) {
        const struct index_object *object = draft_object(draft, node->object);
        if (object->codec != CODEC_NONE)
            object = draft_object(draft, object->packed.container);
        facts[1] = node->size;
        facts[2] = (uint64_t)node->mtime_seconds;
        facts[3] = node->mtime_nanoseconds;
        facts[4] = object->flags & INDEX_OBJECT_ARCHIVE ? object->file.fingerprint : 0;
    }
    struct slice path = draft_path(draft, node);
    return hash_chain(id + hash_bytes(path.data, path.size), facts, sizeof(facts));
}

void draft_summarise(const struct index_build *draft, struct index_header *header)
{
    for (uint32_t number = 0; number < draft_node_count(draft); number++) {
        const struct index_node *node = draft_node(draft, number);
        if (node->mode != 0)
            header->id = add_to_id(draft, header->id, node);
        if (S_ISREG(node->mode)) {
            header->file_count++;
            header->file_bytes += node->size;
        }
    }
}
