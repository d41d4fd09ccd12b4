#include "cli/mount_point.h"

#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/log.h"

DEFINE_CLEANUP(FILE, endmntent)

/* realpath, without a question to the file system there, which may be dead. */
static int resolve(const char *path, char resolved[PATH_MAX])
{
    AUTO(close) int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, resolved, PATH_MAX - 1);
    resolved[size > 0 ? size : 0] = '\0';
    return 0;
}

/* The name of the topmost mount at `resolved`, if it is one of ours. */
static char *find_mounted(const char *resolved)
{
    AUTO(endmntent) FILE *table = setmntent("/proc/self/mounts", "re");
    char *name = NULL;
    struct mntent entry;
    char line[10 * PATH_MAX]; /* two paths, in which any byte may take four */
    while (table && getmntent_r(table, &entry, line, sizeof(line))) {
        if (strcmp(entry.mnt_dir, resolved) != 0)
            continue;
        free(name);
        name = strcmp(entry.mnt_type, "fuse.batchfs") == 0 ? strdup(entry.mnt_fsname) : NULL;
    }
    return name;
}

static bool is_dead(const char *resolved)
{
    struct statfs answer;
    return statfs(resolved, &answer) < 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

/* Lazily, since the jobs that were reading still hold its files. */
static bool detach(char *resolved)
{
    if (umount2(resolved, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        return true;
    char *words[] = {"fusermount3", "-uz", "--", resolved, NULL};
    pid_t child;
    int status;
    return posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0 &&
           TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

int mount_point_prepare(const char *path, char **mounted, struct error *error)
{
    char resolved[PATH_MAX];
    int result = resolve(path, resolved);
    if (result < 0)
        return error_system(error, result, "mount point %s", path);
    while ((*mounted = find_mounted(resolved)) && is_dead(resolved)) {
        free(TAKE(*mounted));
        if (!detach(resolved))
            return error_set(error, -ENOTCONN,
                             "mount point %s: its daemon has died, and it cannot be unmounted",
                             path);
        log_line("%s: removed a mount whose daemon had died", path);
    }
    return 0;
}
