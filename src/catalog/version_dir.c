#include "catalog/version_dir.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/number.h"
#include "catalog/private_copy.h"

#define UNFINISHED_NAME "unfinished"
#define LOCK_NAME "lock"

/* version_dir_open leaves room for the longest name. */
struct file_path {
    char text[PATH_MAX];
};

static struct file_path path_of(const struct version_dir *store, const char *name)
{
    struct file_path path;
    snprintf(path.text, sizeof(path.text), "%s/%s", store->directory, name);
    return path;
}

static struct file_path version_path(const struct version_dir *store, uint32_t version)
{
    char name[32];
    snprintf(name, sizeof(name), STORE_VERSION_NAME, version);
    return path_of(store, name);
}

static bool is_shared(const struct version_dir *store)
{
    return store->is_published && !store->remote_versions;
}

static mode_t file_mode(const struct version_dir *store)
{
    return is_shared(store) ? 0666 : 0600;
}

/* The label is for people who look in the cache; the hash tells sources apart. */
static char *directory_for(const char *parent, const char *label, const char *identity)
{
    char tame[48];
    snprintf(tame, sizeof(tame), "%s", label);
    for (char *byte = tame; *byte; byte++) {
        if (!isalnum((unsigned char)*byte) && *byte != '-')
            *byte = '_';
    }
    char *path = NULL;
    uint64_t hash = hash_bytes(identity, strlen(identity));
    return asprintf(&path, "%s/%s-%016" PRIx64, parent, tame, hash) < 0 ? NULL : path;
}

int version_dir_open(const char *parent, const char *label, const char *identity,
                     struct version_dir **store, struct error *error)
{
    AUTO(free) char *directory = directory_for(parent, label, identity);
    if (directory && strlen(directory) > PATH_MAX - 32)
        return error_system(error, -ENAMETOOLONG, "index directory %s", parent);
    *store = directory ? malloc(sizeof(**store)) : NULL;
    if (!*store)
        return error_no_memory(error);
    **store = (struct version_dir){.directory = TAKE(directory),
                                   .copies_parent = parent,
                                   .directory_fd = -1,
                                   .lock_fd = -1,
                                   .root_fd = AT_FDCWD};
    return 0;
}

int version_dir_open_local(const struct source *source, const char *parent, const char *label,
                           const char *identity, struct version_dir **store, struct error *error)
{
    AUTO(free) char *reserved = file_join(source->reachable_root, RESERVED_NAME);
    if (!reserved)
        return error_no_memory(error);
    TRY(version_dir_open(reserved, label, identity, store, error));
    (*store)->is_published = true;
    (*store)->copies_parent = parent;
    (*store)->root_fd = source->root_fd;
    (*store)->root_size = strlen(reserved) - strlen(RESERVED_NAME);
    return 0;
}

int version_dir_open_remote(const struct source *source, const char *parent, const char *label,
                            const char *identity, struct version_dir **store, struct error *error)
{
    AUTO(free) char *whole = NULL;
    AUTO(version_dir_close) struct version_dir *opened = NULL;
    if (asprintf(&whole, "published:%s:%s", source->identity, identity) < 0)
        return error_no_memory(error);
    TRY(version_dir_open(parent, source->label, whole, &opened, error));
    opened->is_published = true;
    opened->remote_versions = malloc(sizeof(*opened->remote_versions));
    if (!opened->remote_versions)
        return error_no_memory(error);
    *opened->remote_versions =
        (struct remote_versions){.source = source,
                                 .directory = opened->directory,
                                 .prefix = directory_for(RESERVED_NAME, label, identity)};
    if (!opened->remote_versions->prefix)
        return error_no_memory(error);
    *store = TAKE(opened);
    return 0;
}

void version_dir_close(struct version_dir *store)
{
    if (!store)
        return;
    cleanup_close(&store->lock_fd);
    cleanup_close(&store->directory_fd);
    remote_versions_free(store->remote_versions);
    free(store->directory);
    free(store);
}

/* Others may write in a source, so no link is followed below its root. */
static int open_shared_directory(int root_fd, const char *path)
{
    AUTO(close) int fd = file_open_subdirectory(root_fd, RESERVED_NAME, 0777);
    return fd < 0 ? fd : file_open_subdirectory(fd, path_base(slice_of(path)).data, 0777);
}

static int open_private_directory(const char *path)
{
    TRY(file_make_directories(path, 0700));
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int take_lock(struct version_dir *store, struct error *error)
{
    store->directory_fd = is_shared(store) ? open_shared_directory(store->root_fd, store->directory)
                                           : open_private_directory(store->directory);
    if (store->directory_fd == -ELOOP)
        return file_report(error, -ELOOP, store->directory);
    if (store->directory_fd < 0)
        return error_system(error, store->directory_fd, "index directory %s", store->directory);
    struct file_path path = path_of(store, LOCK_NAME);
    /* It is never written, so it may have other names, as after `cp -al`. */
    store->lock_fd =
        openat(store->directory_fd, LOCK_NAME,
               O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, file_mode(store));
    if (store->lock_fd >= 0 && flock(store->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno == EWOULDBLOCK) {
        log_line("%s: waiting for another process that is indexing", store->directory);
        if (TEMP_FAILURE_RETRY(flock(store->lock_fd, LOCK_EX)) == 0)
            return 0;
    }
    return file_report(error, -errno, path.text);
}

static int compare_versions(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

int version_dir_list(const struct version_dir *store, struct buffer *versions, struct error *error)
{
    for (size_t i = 0;
         store->remote_versions && i < version_list_count(&store->remote_versions->entries); i++) {
        if (buffer_append(versions, &version_list_at(&store->remote_versions->entries, i)->number,
                          sizeof(uint32_t)) < 0)
            return error_no_memory(error);
    }
    if (store->remote_versions)
        return 0;
    AUTO(close)
    int fd = openat(store->root_fd, store->directory + store->root_size,
                    O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(closedir) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return errno == ENOENT || errno == ENOTDIR
                   ? 0
                   : error_system(error, -errno, "%s", store->directory);
    take_fd(&fd);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct slice suffix = slice_of(entry->d_name);
        int64_t number;
        if (slice_to_integer(slice_split(&suffix, '.'), &number) && slice_is(suffix, "index") &&
            number > 0 && number < UINT32_MAX &&
            buffer_append(versions, &(uint32_t){(uint32_t)number}, sizeof(uint32_t)) < 0)
            return error_no_memory(error);
    }
    if (versions->size > 0)
        qsort(versions->data, versions->size / sizeof(uint32_t), sizeof(uint32_t),
              compare_versions);
    return 0;
}

int version_dir_newest(const struct version_dir *store, uint32_t *version, struct error *error)
{
    AUTO(buffer_release) struct buffer versions = {0};
    TRY(version_dir_list(store, &versions, error));
    *version = versions.size > 0 ? ((const uint32_t *)(versions.data + versions.size))[-1] : 0;
    return 0;
}

static int open_file(const struct version_dir *store, const char *path, bool keeps_copy,
                     struct index **index, struct error *error)
{
    AUTO(close)
    int fd = openat(store->root_fd, path + store->root_size,
                    O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return error_system(error, -errno, "%s", path);
    /* Even its owner rewrites a published index, by copying one dataset over another. */
    if (!is_shared(store) && private_copy_is_needless(fd))
        return index_open(fd, path, index, error);
    return keeps_copy ? private_copy_open_cached(fd, path, store->copies_parent, index, error)
                      : private_copy_open(fd, path, store->copies_parent, index, error);
}

static int open_version(const struct version_dir *store, uint32_t version, bool keeps_copy,
                        struct index **index, struct error *error)
{
    struct file_path path = version_path(store, version);
    if (!store->remote_versions)
        return open_file(store, path.text, keeps_copy, index, error);
    /* It may be only our copy that is damaged. */
    int result = -EBADMSG;
    for (int tries = access(path.text, F_OK) == 0 ? 2 : 1; tries > 0 && result == -EBADMSG;
         tries--) {
        TRY(remote_versions_fetch(store->remote_versions, version, path.text, error));
        result = open_file(store, path.text, keeps_copy, index, error);
        if (result == -EBADMSG)
            unlink(path.text);
    }
    return result < 0 ? error_wrap(error, result, "%s", store->remote_versions->source->name) : 0;
}

int version_dir_open_version(const struct version_dir *store, uint32_t version,
                             struct index **index, struct error *error)
{
    return open_version(store, version, false, index, error);
}

int version_dir_open_version_cached(const struct version_dir *store, uint32_t version,
                                    struct index **index, struct error *error)
{
    return open_version(store, version, true, index, error);
}

/* For whoever reads a copy of the dataset over HTTP. A damaged version is left out. */
static int write_version_list(const struct version_dir *store, struct error *error)
{
    AUTO(buffer_release) struct buffer versions = {0};
    AUTO(buffer_release) struct buffer entries = {0};
    AUTO(buffer_release) struct buffer text = {0};
    if (is_shared(store))
        TRY(version_dir_list(store, &versions, error));
    for (size_t i = 0; i < versions.size / sizeof(uint32_t); i++) {
        uint32_t number = ((const uint32_t *)versions.data)[i];
        struct file_path path = version_path(store, number);
        struct version_list_entry entry;
        if (version_list_describe(store->root_fd, path.text + store->root_size, number, &entry) ==
                0 &&
            buffer_append(&entries, &entry, sizeof(entry)) < 0)
            return error_no_memory(error);
    }
    if (versions.size == 0)
        return 0;
    struct file_path path = path_of(store, VERSION_LIST_NAME);
    int result = version_list_format(&entries, &text);
    if (result == 0)
        result = file_replace_at(store->directory_fd, VERSION_LIST_NAME, buffer_slice(&text),
                                 file_mode(store));
    return result < 0 ? error_system(error, result, "%s", path.text) : 0;
}

/* Whoever had the lock before may have changed the versions, or been killed before it listed them.
 */
int version_dir_lock(struct version_dir *store, struct error *error)
{
    if (store->remote_versions && !store->remote_versions->source->backend->put)
        return error_set(error, -EROFS, "%s: nothing can be published over plain HTTP",
                         store->remote_versions->source->name);
    TRY(take_lock(store, error));
    if (!store->remote_versions)
        return write_version_list(store, error);
    store->remote_versions->entries.size = 0;
    int result = remote_versions_read_lists(&store->remote_versions, 1, error);
    return result == -EACCES ? 0 : result;
}

time_t version_dir_version_time(const struct version_dir *store, uint32_t version)
{
    struct file_path path = version_path(store, version);
    struct stat status;
    return fstatat(store->root_fd, path.text + store->root_size, &status, 0) == 0 ? status.st_mtime
                                                                                  : 0;
}

int version_dir_preview(struct version_dir *store, struct builder *builder, struct index **index,
                        struct error *error)
{
    AUTO(close) int fd = file_open_scratch(store->directory);
    if (fd < 0)
        return error_system(error, fd, "%s", store->directory);
    TRY(builder_write(builder, fd, store->directory, error));
    return index_open(fd, store->directory, index, error);
}

static int name_as_next(struct version_dir *store, int fd, const char *unfinished,
                        uint32_t *version, struct error *error)
{
    if (store->remote_versions) {
        TRY(remote_versions_publish(store->remote_versions, unfinished, version, error));
    } else {
        TRY(version_dir_newest(store, version, error));
        ++*version;
    }
    struct file_path path = version_path(store, *version);
    int result = file_commit(fd, store->directory_fd, UNFINISHED_NAME, store->directory_fd,
                             path_base(slice_of(path.text)).data);
    return result < 0 ? error_system(error, result, "%s", unfinished)
                      : write_version_list(store, error);
}

int version_dir_commit(struct version_dir *store, struct builder *builder, uint32_t *version,
                       struct error *error)
{
    struct file_path path = path_of(store, UNFINISHED_NAME);
    AUTO(close) int fd = file_create(store->directory_fd, UNFINISHED_NAME, file_mode(store));
    if (fd < 0)
        return error_system(error, fd, "%s", path.text);
    int result = builder_write(builder, fd, path.text, error);
    if (result == 0)
        result = name_as_next(store, fd, path.text, version, error);
    if (result < 0)
        unlinkat(store->directory_fd, UNFINISHED_NAME, 0);
    return result;
}

int version_dir_remove(struct version_dir *store, uint32_t version, struct error *error)
{
    struct file_path path = version_path(store, version);
    if (store->remote_versions)
        TRY(remote_versions_remove(store->remote_versions, version, error));
    if (unlinkat(store->directory_fd, path_base(slice_of(path.text)).data, 0) < 0 &&
        !store->remote_versions)
        return error_system(error, -errno, "%s", path.text);
    return write_version_list(store, error);
}
