#include "fuse/mount.h"

#include <malloc.h>
#include <sys/statfs.h>

#include "base/number.h"
#include "cli/command.h"
#include "cli/daemon.h"

struct mountpoint {
    char *resolved;
    char spelt[PATH_LIMIT + 2]; /* absolute, with its symbolic links left in */
};

static int locate_mountpoint(const char *given, struct mountpoint *mountpoint, struct error *error)
{
    struct stat status;
    if (stat(given, &status) < 0 || !(mountpoint->resolved = realpath(given, NULL)))
        return error_system(error, -errno, "mount point %s", given);
    if (!S_ISDIR(status.st_mode))
        return error_system(error, -ENOTDIR, "mount point %s", given);

    AUTO(free) char *here = given[0] == '/' ? strdup("") : get_current_dir_name();
    AUTO(free) char *absolute = NULL;
    struct path tidied = {0};
    if (here && asprintf(&absolute, "%s/%s", here, given) >= 0 &&
        path_append_confined(&tidied, text_of(absolute)) == 0)
        snprintf(mountpoint->spelt, sizeof(mountpoint->spelt), "/%s", tidied.data);
    return 0;
}

static int serve(const struct arguments *arguments, const struct source *source,
                 const struct mountpoint *mountpoint, struct daemon *daemon, struct error *error)
{
    const struct options *options = &arguments->options;
    struct dataset_names names = {
        .bucket = options->bucket ? options->bucket : source->label,
        .mountpoints = {mountpoint->resolved, mountpoint->spelt[0] ? mountpoint->spelt : NULL},
    };
    struct index *index = NULL;
    TRY(indexer_open(source, &options->indexer, &index, error));
    AUTO(dataset_unref) struct dataset *dataset = NULL;
    if (dataset_create(source, index, names, options->engine, &dataset) < 0)
        return error_no_memory(error);

    /* A fixed threshold, so that the memory of a large batch goes back to the system with it. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    mallopt(M_TRIM_THRESHOLD, 2 * MIB);
    malloc_trim(0);

    AUTO(mount_free) struct mount *mount = NULL;
    TRY(mount_create(dataset, mountpoint->resolved, &mount, error));
    if (!arguments->foreground)
        daemon_detach(daemon);
    return mount_serve(mount, error);
}

static int run_mount(const struct arguments *arguments, struct error *error)
{
    struct daemon daemon = {0};
    if (!arguments->foreground)
        TRY(daemon_fork(&daemon, error));
    if (daemon.is_parent) {
        struct statfs answer;
        const char *path = arguments->operands[1];
        return statfs(path, &answer) < 0 ? error_system(error, -errno, "%s", path) : 0;
    }
    AUTO(source_close) struct source *source = NULL;
    TRY(source_open(arguments->operands[0], &source, error));
    struct mountpoint mountpoint = {0};
    int result = locate_mountpoint(arguments->operands[1], &mountpoint, error);
    if (result == 0)
        result = serve(arguments, source, &mountpoint, &daemon, error);
    free(mountpoint.resolved);
    return result;
}

const struct command mount_command = {
    .name = "mount",
    .usage = "SOURCE MOUNTPOINT [-o OPTIONS] [-f]",
    .summary = "Mount a dataset, indexing it first if it has no index.",
    .details = "SOURCE is a directory, one tar, or a quoted brace range: 'train-{000..127}.tar'.\n"
               "It returns once the mount serves. `umount` or `fusermount3 -u` ends it.\n\n"
               "  -f, --foreground           stay in the foreground, and log to standard error\n",
    .fewest_operands = 2,
    .most_operands = 2,
    .flags = FLAG_OPTIONS | FLAG_FOREGROUND,
    .run = run_mount,
};
