/* The kernel waits for the daemon at an unmount only for fuseblk and virtiofs. So the helper does,
 * and it asks the mount nothing, since that may be dead or closed to root. The daemon instead locks
 * the byte of /dev/fuse at its mount's device number, and the lock tells its process id. */
#include "cli/umount_helper.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/number.h"

enum {
    LONGEST_WAIT_SECONDS = 30,
    MOST_WORDS = 16, /* umount(8) passes a mount point and a few flags */
};

/* Returns the command's exit status. */
static int run_command(char **command)
{
    pid_t child;
    int status;
    int failure = posix_spawn(&child, command[0], NULL, NULL, command, environ);
    if (failure != 0)
        log_line("%s: %s", command[0], strerror(failure));
    if (failure != 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status))
        return EXIT_FAILURE;
    return WEXITSTATUS(status);
}

/* Root's umount(8) takes the type from statfs, which says only `fuse`, unless the mount point is in
 * libmount's table of options. An entry that an earlier mount left behind serves as well. */
void umount_helper_enable(const char *mountpoint)
{
    if (geteuid() != 0 || access("/sbin/umount.fuse.batchfs", X_OK) < 0)
        return;
    char entry[PATH_MAX + sizeof(" TARGET= ")];
    snprintf(entry, sizeof(entry), " TARGET=%s ", mountpoint);
    AUTO(close) int fd = open("/run/mount/utab", O_RDONLY | O_CLOEXEC);
    AUTO(buffer_release) struct buffer table = {0};
    if (fd >= 0 && file_read_all(fd, &table, 16 * MIB) == 0 &&
        memmem(buffer_slice(&table).data, table.size, entry, strlen(entry)))
        return;
    run_command((char *[]){"/bin/mount", "--fake", "-ic", "-t", "fuse.batchfs", "-o", "x-batchfs",
                           "batchfs", (char *)mountpoint, NULL});
}

/* A lock on the mount's byte. With no device number it lies at 0, where no mount's does. */
static struct flock lock_for(const char *mountpoint, short type)
{
    struct statx status = {0};
    statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &status);
    return (struct flock){.l_type = type, .l_start = status.stx_dev_minor, .l_len = 1};
}

void umount_helper_register(const char *mountpoint)
{
    struct flock lock = lock_for(mountpoint, F_RDLCK);
    /* It stays open, since closing it would drop the lock. */
    int fd = open("/dev/fuse", O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        fcntl(fd, F_SETLK, &lock);
}

/* Returns a pidfd, or -1. */
static int find_daemon(struct flock lock)
{
    AUTO(close) int fd = open("/dev/fuse", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type == F_UNLCK)
        return -1;
    return (int)syscall(SYS_pidfd_open, lock.l_pid, 0);
}

/* A file system that is still mounted elsewhere, or was unmounted lazily and is in use, keeps its
 * daemon. It keeps this entry of sysfs for just as long. Returns the entry's inode, or 0. */
static ino_t find_file_system(off_t device)
{
    char path[48];
    struct stat status;
    snprintf(path, sizeof(path), "/sys/class/bdi/0:%u", (unsigned)device);
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

int umount_helper_main(int count, char **words)
{
    if (count < 2 || count > MOST_WORDS) {
        fputs("Usage: umount.fuse.batchfs MOUNTPOINT [-flnrv] [-N NAMESPACE]\n", stderr);
        return EXIT_FAILURE;
    }
    struct flock lock = lock_for(words[1], F_WRLCK);
    AUTO(close) int daemon = find_daemon(lock);
    ino_t file_system = find_file_system(lock.l_start);
    /* With -i, umount(8) does the work itself: it decides who may unmount, and reports failures. */
    char *command[MOST_WORDS + 2] = {"/bin/umount", getuid() == 0 ? "-ic" : "-i"};
    memcpy(command + 2, words + 1, (size_t)(count - 1) * sizeof(*words));
    int status = run_command(command);
    if (daemon >= 0 && find_file_system(lock.l_start) != file_system &&
        poll(&(struct pollfd){.fd = daemon, .events = POLLIN}, 1, LONGEST_WAIT_SECONDS * 1000) == 0)
        log_line("%s: unmounted, but its daemon has not exited after %d s", words[1],
                 LONGEST_WAIT_SECONDS);
    return status;
}
