/* A kept copy is `copies/DIRECTORY-STAMP` in the index directory: a hash of the original's
 * directory, and one of the original's stamp and digest. It gets its name only once it has been
 * checked, and is checked again at each use. Removing the name takes nothing from those who have it
 * open. */
#include "catalog/private_copy.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/number.h"
#include "io/file_signature.h"

#define COPIES_NAME "copies"

enum {
    MOST_KEPT_COPIES = 8,
    HASH_DIGITS = 16,
    NAME_SIZE = 2 * HASH_DIGITS + 1,
};

enum copy_location {
    IN_INDEX_DIRECTORY,
    IN_TEMPORARY_DIRECTORY,
    IN_MEMORY,
    LOCATION_COUNT,
};

struct copy_name {
    char text[NAME_SIZE + 1];
};

struct kept_copy {
    struct copy_name name;
    struct timespec used;
};

bool private_copy_is_needless(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* NFS has no O_TMPFILE, and so gets no copy, which another machine could remove from under us. */
static int create_in(enum copy_location location, const char *directory)
{
    if (location == IN_TEMPORARY_DIRECTORY)
        return file_open_scratch(file_temporary_directory());
    if (location == IN_MEMORY)
        return memfd_create("batchfs index", MFD_CLOEXEC);
    return directory ? open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
}

/* Returns 1 if the copy has no room, and a failure only of the original. */
static int fill(int copy_fd, int fd, uint64_t size)
{
    AUTO(free) char *chunk = malloc(MIB);
    for (uint64_t done = 0; done < size; done += MIB) {
        ssize_t count = chunk ? file_read_at(fd, chunk, MIN(size - done, MIB), done) : -ENOMEM;
        if (count <= 0)
            return (int)count;
        if (file_write_all(copy_fd, chunk, (size_t)count) < 0)
            return 1;
    }
    return 0;
}

/* Returns the copy's descriptor. */
static int copy_and_open(int fd, const struct index_trailer *trailer, const char *path,
                         const char *directory, struct index **index, struct error *error)
{
    for (enum copy_location location = 0; location < LOCATION_COUNT; location++) {
        AUTO(close) int copy_fd = create_in(location, directory);
        int result = copy_fd < 0 ? 1 : fill(copy_fd, fd, trailer->database_size + sizeof(*trailer));
        if (result < 0)
            return error_system(error, result, "%s", path);
        if (result == 0) {
            TRY(index_open(copy_fd, path, index, error));
            return take_fd(&copy_fd);
        }
    }
    return error_set(error, -ENOSPC,
                     "%s: no room for a copy in the index directory, in %s or in memory", path,
                     file_temporary_directory());
}

static struct copy_name name_for(const char *path, const struct stat *status, uint64_t digest)
{
    struct copy_name name;
    snprintf(name.text, sizeof(name.text), "%016" PRIx64 "-%016" PRIx64,
             hash_bytes(path, path_parent(slice_of(path)).size),
             hash_chain(signature_stamp(status), &digest, sizeof(digest)));
    return name;
}

static bool reuse(DIR *copies, struct copy_name name, uint64_t digest, struct index **index)
{
    AUTO(close)
    int fd = openat(dirfd(copies), name.text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO(index_close) struct index *opened = NULL;
    struct error ignored;
    if (fd < 0 || !private_copy_is_needless(fd) ||
        index_open(fd, name.text, &opened, &ignored) < 0 || index_digest(opened) != digest)
        return false;
    futimens(fd, NULL);
    *index = TAKE(opened);
    return true;
}

static int compare_latest_first(const void *left, const void *right)
{
    const struct timespec *a = &((const struct kept_copy *)left)->used;
    const struct timespec *b = &((const struct kept_copy *)right)->used;
    return a->tv_sec != b->tv_sec ? COMPARE(b->tv_sec, a->tv_sec) : COMPARE(b->tv_nsec, a->tv_nsec);
}

/* Removes the copies from the same directory as `name`, and those that were used longest ago. */
static void make_room(DIR *copies, struct copy_name name)
{
    struct kept_copy kept[MOST_KEPT_COPIES];
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(copies));) {
        struct stat status;
        if (strlen(entry->d_name) != NAME_SIZE ||
            strspn(entry->d_name, "0123456789abcdef-") != NAME_SIZE ||
            fstatat(dirfd(copies), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (memcmp(entry->d_name, name.text, HASH_DIGITS) == 0) {
            unlinkat(dirfd(copies), entry->d_name, 0);
            continue;
        }
        memcpy(kept[count].name.text, entry->d_name, NAME_SIZE + 1);
        kept[count++].used = status.st_mtim;
        if (count == MOST_KEPT_COPIES) {
            qsort(kept, count, sizeof(*kept), compare_latest_first);
            unlinkat(dirfd(copies), kept[--count].name.text, 0);
        }
    }
}

static DIR *open_copies(const char *path)
{
    if (!path || file_make_directories(path, 0700) < 0)
        return NULL;
    AUTO(close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *copies = fd >= 0 && private_copy_is_needless(fd) ? fdopendir(fd) : NULL;
    if (copies)
        take_fd(&fd);
    return copies;
}

int private_copy_open(int fd, const char *path, const char *directory, bool keeps,
                      struct index **index, struct error *error)
{
    struct index_trailer trailer;
    struct stat status;
    TRY(index_file_read_trailer(fd, path, &trailer, error));
    AUTO(free) char *copies_path = keeps && directory ? file_join(directory, COPIES_NAME) : NULL;
    AUTO(closedir) DIR *copies = open_copies(copies_path);
    if (!copies || fstat(fd, &status) < 0) {
        AUTO(close)
        int unnamed_fd = copy_and_open(fd, &trailer, path, keeps ? NULL : directory, index, error);
        return MIN(unnamed_fd, 0);
    }

    struct copy_name name = name_for(path, &status, trailer.digest);
    if (reuse(copies, name, trailer.digest, index))
        return 0;
    make_room(copies, name);
    AUTO(close) int copy_fd = copy_and_open(fd, &trailer, path, copies_path, index, error);
    /* A copy that cannot be named serves all the same. */
    if (copy_fd >= 0)
        linkat(AT_FDCWD, file_fd_path(copy_fd).text, dirfd(copies), name.text, AT_SYMLINK_FOLLOW);
    return MIN(copy_fd, 0);
}
