#include "index/version_id.h"

#include "base/hash.h"

static uint64_t hash_node(const struct index *index, const struct index_node *node, uint64_t seed)
{
    uint64_t fields[5] = {node->mode & S_IFMT};
    if (S_ISLNK(node->mode)) {
        fields[1] = hash_bytes(index_link_target(index, node), node->size);
    } else if (S_ISREG(node->mode)) {
        const struct index_object *file = index_object(index, index_container(index, node->object));
        fields[1] = node->size;
        fields[2] = (uint64_t)node->mtime_seconds;
        fields[3] = node->mtime_nanoseconds;
        fields[4] = file->flags & INDEX_OBJECT_ARCHIVE ? file->file.fingerprint : 0;
    }
    struct slice path = index_path(index, node);
    return hash_chain(seed + hash_bytes(path.data, path.size), fields, sizeof(fields));
}

/* A fingerprint can miss a small edit, and a loose file has none. */
uint64_t version_id_term(const struct index *index, const struct index_node *node)
{
    if (node->mode == 0)
        return 0;
    uint64_t checksum = S_ISREG(node->mode) ? index_checksum(index, node) : 0;
    return hash_chain(hash_node(index, node, 0), &checksum, sizeof(checksum));
}

uint64_t version_id_of(const struct index *index)
{
    uint64_t id = 0;
    for (uint32_t number = 0; number < index_node_count(index); number++) {
        const struct index_node *node = index_node(index, number);
        if (index_has_checksums(index))
            id += version_id_term(index, node);
        else if (node->mode != 0)
            id = hash_node(index, node, id);
    }
    return id;
}
