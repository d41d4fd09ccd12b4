#include "fuse/mount.h"

#include <malloc.h>
#include <sys/statfs.h>

#include "base/number.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "dataset/versions.h"

static int open_and_mount(const struct collection *collection, struct mount **mount,
                          struct error *error)
{
    struct version version;
    AUTO(dataset_unref) struct dataset *dataset = NULL;
    TRY(versions_open(collection, true, &version, error));
    TRY(dataset_create(collection, 0, version, DATASET_SERVE, &dataset, error));

    /* A fixed threshold, so that the memory of a large batch goes back to the system with it. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    mallopt(M_TRIM_THRESHOLD, 2 * MIB);
    malloc_trim(0);
    return mount_create(dataset, collection->mountpoints[0], &(struct mount_options){0}, mount,
                        error);
}

static int run_mount(const struct arguments *arguments, struct error *error)
{
    const char *mountpoint = arguments->operands[1];
    bool in_background = !(arguments->given & FLAG_FOREGROUND);
    struct daemon daemon = {0};
    if (in_background)
        TRY(daemon_fork(&daemon, error));
    if (daemon.is_parent) {
        struct statfs answer;
        return statfs(mountpoint, &answer) < 0 ? error_system(error, -errno, "%s", mountpoint) : 0;
    }
    AUTO(collection_close) struct collection *collection = NULL;
    AUTO(mount_free) struct mount *mount = NULL;
    TRY(collection_open(arguments->operands[0], &arguments->options, &collection, error));
    TRY(collection_expect_mount(collection, mountpoint, error));
    TRY(open_and_mount(collection, &mount, error));
    if (in_background)
        daemon_detach(&daemon);
    return mount_serve(mount, error);
}

const struct command mount_command = {
    .name = "mount",
    .usage = "SOURCE MOUNTPOINT [-o OPTIONS] [-f]",
    .summary = "Mount a dataset, indexing it first if it has no index.",
    .details =
        "SOURCE is a directory, an archive or a quoted brace range: 'train-{000..127}.tar'.\n"
        "It returns once the mount serves. `umount` or `fusermount3 -u` ends it.\n\n"
        "  -f, --foreground           stay in the foreground, and log to standard error\n",
    .fewest_operands = 2,
    .most_operands = 2,
    .flags = FLAG_OPTIONS | FLAG_FOREGROUND,
    .run = run_mount,
};
