#include "pack/shard_modes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/xattr.h>

#include "base/log.h"

#define NO_GROUP ((gid_t)-1)

enum {
    EVERYONE = S_IRGRP | S_IROTH,
    SEARCH_TO_READ_SHIFT = 2,
};

/* Whom a new shard's group bits will let in. Under a default ACL that is more than one group. */
static gid_t group_of_shards(const struct destination *destination)
{
    struct stat status;
    if (destination->bucket || fstat(destination->lock_fd, &status) < 0 ||
        fgetxattr(destination->lock_fd, "system.posix_acl_default", NULL, 0) > 0)
        return NO_GROUP;
    return status.st_mode & S_ISGID ? status.st_gid : getegid();
}

/* For each node, which of a shard's group and others could read it in the source. */
static void find_readers(const struct dataset *dataset, gid_t gid, uint8_t *readers)
{
    const struct index *index = dataset->index;
    readers[INDEX_ROOT] = EVERYONE;
    for (uint32_t number = 0; number < index_node_count(index); number++) {
        const struct index_node *node = index_node(index, number);
        if (!S_ISDIR(node->mode) && !S_ISREG(node->mode))
            continue;
        struct node_permissions permissions = permissions_of(dataset->permissions, node);
        mode_t bits = protection_bits_for(permissions.own, geteuid(), gid) &
                      protection_bits_for(permissions.limit, geteuid(), gid);
        if (S_ISREG(node->mode)) {
            readers[number] &= bits;
            continue;
        }
        for (uint32_t child = number + 1; child < node->end;
             child = index_next_sibling(index, child))
            readers[child] = readers[number] & bits << SEARCH_TO_READ_SHIFT;
    }
}

/* One that an earlier run has finished is kept, and may be more open. */
static int restrict_if_there(const struct destination *destination, const char *name, mode_t mode,
                             struct error *error)
{
    struct stat status;
    if (destination->bucket || fstatat(destination->fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISREG(status.st_mode) || fchmodat(destination->fd, name, status.st_mode & mode, 0) == 0)
        return 0;
    return error_system(error, -errno, "%s/%s", destination->path, name);
}

static void warn(const struct destination *destination, struct slice example, uint64_t count)
{
    if (destination->bucket)
        log_line("%.*s: is not open to everyone in the source, but whoever may read %s will have "
                 "it; shards with such files: %" PRIu64,
                 SLICE_ARG(example), destination->path, count);
    else
        log_line("%.*s: is not open to everyone in the source, so neither is its shard; shards "
                 "with such files: %" PRIu64,
                 SLICE_ARG(example), count);
}

int shard_modes_restrict(const struct dataset *dataset, const struct destination *destination,
                         struct layout *layout, struct error *error)
{
    AUTO(free) uint8_t *readers = calloc(index_node_count(dataset->index), 1);
    if (!readers)
        return error_no_memory(error);
    find_readers(dataset, group_of_shards(destination), readers);

    const uint32_t *members = (const uint32_t *)layout->members.data;
    struct shard *shards = (struct shard *)layout->shards.data;
    uint64_t end = layout->members.size / sizeof(*members);
    uint64_t closed_count = 0;
    uint32_t example = INDEX_NONE;
    for (uint64_t shard = layout_shard_count(layout); shard-- > 0;
         end = shards[shard].first_member) {
        mode_t common = EVERYONE;
        for (uint64_t i = shards[shard].first_member; i < end; i++) {
            common &= readers[members[i]];
            if (readers[members[i]] != EVERYONE && members[i] < example)
                example = members[i];
        }
        if (common == EVERYONE)
            continue;
        closed_count++;
        shards[shard].mode = S_IRUSR | S_IWUSR | common;
        TRY(restrict_if_there(destination, shard_name(layout, shard).text, shards[shard].mode,
                              error));
    }
    if (closed_count > 0)
        warn(destination, index_path(dataset->index, index_node(dataset->index, example)),
             closed_count);
    return 0;
}
