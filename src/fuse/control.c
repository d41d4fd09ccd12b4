/* The control directory. */
#include "base/number.h"
#include "fuse/node.h"

static const struct control_file {
    const char *name;
    enum node_kind kind;
    unsigned number;
    mode_t type;
} control_files[] = {
    {"batches", NODE_SHELF, 0, S_IFDIR},
    {"ctl", NODE_CTL, 0, S_IFREG},
    {"errors", NODE_REPORT, REPORT_ERRORS, S_IFREG},
    {"links0", NODE_LIST, LISTING_LINKS0, S_IFREG},
    {"list", NODE_LIST, LISTING_FILES, S_IFREG},
    {"list0", NODE_LIST, LISTING_FILES0, S_IFREG},
    {"metrics", NODE_REPORT, REPORT_METRICS, S_IFREG},
    {"prefetch", NODE_PREFETCH, 0, S_IFREG},
    {"stats", NODE_REPORT, REPORT_STATS, S_IFREG},
    {"version", NODE_REPORT, REPORT_VERSION, S_IFREG},
};

struct stat control_status(const struct call *call, mode_t mode, uint64_t size)
{
    struct timespec time = call->filesystem->mounted_at;
    return (struct stat){
        .st_ino = call->id,
        .st_mode = mode,
        .st_nlink = 1,
        .st_uid = geteuid(),
        .st_gid = getegid(),
        .st_size = (off_t)size,
        .st_blksize = MIB, /* buffered readers take their buffer's size from this */
        .st_blocks = (blkcnt_t)(round_up(size, 512) / 512),
        .st_atim = time,
        .st_mtim = time,
        .st_ctim = time,
    };
}

static int control_getattr(const struct call *call, struct stat *status)
{
    *status = control_status(call, S_IFDIR | 0555, 0);
    return 0;
}

static int control_lookup(const struct call *call, const char *name, uint64_t *id)
{
    for (size_t i = 0; i < COUNT_OF(control_files); i++) {
        const struct control_file *file = &control_files[i];
        if (strcmp(name, file->name) != 0)
            continue;
        /* With one inode for all, the kernel would serialise writers and share pages among readers.
         */
        if (file->kind == NODE_CTL || file->kind == NODE_PREFETCH)
            *id = node_id(file->kind, ++call->filesystem->private_lookups);
        else if (file->kind == NODE_LIST)
            *id = node_versioned_id(file->kind, call->generation, file->number);
        else
            *id = node_id(file->kind, file->number);
        return 0;
    }
    return -ENOENT;
}

static int control_readdir(const struct call *call, uint64_t offset,
                           struct directory_filler *filler)
{
    (void)call;
    for (uint64_t i = offset; i < COUNT_OF(control_files); i++) {
        const struct control_file *file = &control_files[i];
        if (!filler->add(filler, text_of(file->name), node_id(file->kind, file->number), file->type,
                         i + 1))
            break;
    }
    return 0;
}

static uint64_t control_parent(const struct call *call)
{
    (void)call;
    return NODE_ROOT_ID;
}

const struct node_operations control_directory_operations = {
    .is_constant = true,
    .getattr = control_getattr,
    .lookup = control_lookup,
    .readdir = control_readdir,
    .parent = control_parent,
};
