#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/number.h"

int file_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (count < 0)
            return -errno;
        done += (size_t)count;
    }
    return 0;
}

int file_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done)));
        if (count < 0)
            return -errno;
        done += (size_t)count;
    }
    return 0;
}

ssize_t file_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t count =
            TEMP_FAILURE_RETRY(pread(fd, (char *)data + done, size - done, (off_t)(offset + done)));
        if (count < 0)
            return -errno;
        if (count == 0)
            break;
        done += (size_t)count;
    }
    return (ssize_t)done;
}

int file_read_all(int fd, struct buffer *buffer, size_t limit)
{
    char chunk[64 * KIB];
    while (buffer->size <= limit) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));
        if (count <= 0)
            return count < 0 ? -errno : 0;
        TRY(buffer_append(buffer, chunk, (size_t)count));
    }
    return -E2BIG;
}

int file_read_line(const char *path, char **line)
{
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(buffer_release) struct buffer content = {0};
    AUTO(buffer_release) struct buffer decoded = {0};
    int result = fd < 0 ? -errno : file_read_all(fd, &content, 64 * KIB);
    TRY(result == -E2BIG ? -EFBIG : result);
    struct slice text = buffer_slice(&content);
    TRY(buffer_decode_marked(&text, &decoded));
    text = slice_trim(text);
    *line = strndup(text.data, text.size);
    return *line ? 0 : -ENOMEM;
}

const char *file_temporary_directory(void)
{
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/var/tmp";
}

const char *file_home(void)
{
    const char *home = getenv("HOME");
    if (home && home[0] == '/')
        return home;
    const struct passwd *user = getpwuid(geteuid());
    return user ? user->pw_dir : NULL;
}

int file_open_scratch(const char *directory)
{
    int fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;

    /* NFS has no O_TMPFILE. */
    AUTO(free) char *path = file_join(directory, "scratch.XXXXXX");
    if (!path)
        return -ENOMEM;
    fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    unlink(path);
    return fd;
}

struct fd_path file_fd_path(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

int file_create(int directory_fd, const char *name, mode_t mode)
{
    unlinkat(directory_fd, name, 0);
    int fd = openat(directory_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd < 0 ? -errno : fd;
}

int file_open_plain(int directory_fd, const char *name, int flags, mode_t mode)
{
    AUTO(close)
    int fd =
        openat(directory_fd, name, flags | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, mode);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENXIO ? -ELOOP : -errno;
    return S_ISREG(status.st_mode) && status.st_nlink <= 1 ? take_fd(&fd) : -ELOOP;
}

int file_open_subdirectory(int directory_fd, const char *name, mode_t mode)
{
    if (mkdirat(directory_fd, name, mode) < 0 && errno != EEXIST)
        return -errno;
    int fd = openat(directory_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0)
        return fd;
    int code = -errno;
    return readlinkat(directory_fd, name, &(char){0}, 1) >= 0 ? -ELOOP : code;
}

int file_report(struct error *error, int code, const char *path)
{
    if (code != -ELOOP)
        return error_system(error, code, "%s", path);
    return error_set(error, code, "%s: refusing to write through a link or a special file", path);
}

char *file_join(const char *directory, const char *name)
{
    char *path = NULL;
    return asprintf(&path, "%s/%s", directory, name) < 0 ? NULL : path;
}

char *file_absolute(const char *path)
{
    if (path[0] == '/')
        return strdup(path);
    AUTO(free) char *here = get_current_dir_name();
    return here ? file_join(here, path) : NULL;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *position)
{
    (void)status;
    (void)type;
    (void)position;
    return remove(path);
}

int file_remove_tree(const char *path)
{
    return nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 && errno != ENOENT
               ? -errno
               : 0;
}

int file_make_directories(const char *path, mode_t mode)
{
    AUTO(free) char *partial = strdup(path);
    if (!partial)
        return -ENOMEM;
    for (char *slash = strchr(partial, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (slash != partial && mkdir(partial, mode) < 0 && errno != EEXIST)
            return -errno;
        *slash = '/';
    }
    return mkdir(path, mode) < 0 && errno != EEXIST ? -errno : 0;
}

int file_commit(int fd, int temporary_directory_fd, const char *temporary_name, int directory_fd,
                const char *name)
{
    if (fsync(fd) < 0 || renameat(temporary_directory_fd, temporary_name, directory_fd, name) < 0 ||
        fsync(directory_fd) < 0)
        return -errno;
    return 0;
}

int file_replace_at(int directory_fd, const char *path, struct slice content, mode_t mode)
{
    AUTO(close)
    int old_fd = openat(directory_fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO(buffer_release) struct buffer old = {0};
    if (old_fd >= 0 && file_read_all(old_fd, &old, content.size) == 0 &&
        slice_equal(buffer_slice(&old), content))
        return 0;
    AUTO(free) char *temporary = NULL;
    if (asprintf(&temporary, "%s.%d", path, (int)gettid()) < 0)
        return -ENOMEM;
    AUTO(close) int fd = file_create(directory_fd, temporary, mode);
    int result = fd < 0 ? fd : file_write_all(fd, content.data, content.size);
    if (result == 0 && renameat(directory_fd, temporary, directory_fd, path) < 0)
        result = -errno;
    if (result < 0)
        unlinkat(directory_fd, temporary, 0);
    return result;
}

int file_replace(const char *path, struct slice content, mode_t mode)
{
    return file_replace_at(AT_FDCWD, path, content, mode);
}
