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

/* store_open leaves room for the longest name. */
struct file_path {
    char text[PATH_MAX];
};

static struct file_path path_of(const struct store *store, const char *name)
{
    struct file_path path;
    snprintf(path.text, sizeof(path.text), "%s/%s", store->directory, name);
    return path;
}

static struct file_path version_path(const struct store *store, uint32_t version)
{
    char name[32];
    snprintf(name, sizeof(name), STORE_VERSION_NAME, version);
    return path_of(store, name);
}

static bool is_shared(const struct store *store)
{
    return store->is_published && !store->mirror;
}

static mode_t file_mode(const struct store *store)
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

int store_open(const char *parent, const char *label, const char *identity, struct store **store,
               struct error *error)
{
    AUTO(free) char *directory = directory_for(parent, label, identity);
    if (directory && strlen(directory) > PATH_MAX - 32)
        return error_system(error, -ENAMETOOLONG, "index directory %s", parent);
    *store = directory ? malloc(sizeof(**store)) : NULL;
    if (!*store)
        return error_no_memory(error);
    **store = (struct store){
        .directory = TAKE(directory), .copies_parent = parent, .directory_fd = -1, .lock_fd = -1};
    return 0;
}

int store_open_local(const struct source *source, const char *parent, const char *label,
                     const char *identity, struct store **store, struct error *error)
{
    AUTO(free) char *reserved = file_join(source->reachable_root, RESERVED_NAME);
    if (!reserved)
        return error_no_memory(error);
    TRY(store_open(reserved, label, identity, store, error));
    (*store)->is_published = true;
    (*store)->copies_parent = parent;
    return 0;
}

int store_open_remote(const struct source *source, const char *parent, const char *label,
                      const char *identity, struct store **store, struct error *error)
{
    AUTO(free) char *whole = NULL;
    AUTO(store_close) struct store *opened = NULL;
    if (asprintf(&whole, "published:%s:%s", source->identity, identity) < 0)
        return error_no_memory(error);
    TRY(store_open(parent, source->label, whole, &opened, error));
    opened->is_published = true;
    opened->mirror = malloc(sizeof(*opened->mirror));
    if (!opened->mirror)
        return error_no_memory(error);
    *opened->mirror = (struct mirror){.source = source,
                                      .directory = opened->directory,
                                      .prefix = directory_for(RESERVED_NAME, label, identity)};
    if (!opened->mirror->prefix)
        return error_no_memory(error);
    *store = TAKE(opened);
    return 0;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    cleanup_close(&store->lock_fd);
    cleanup_close(&store->directory_fd);
    mirror_free(store->mirror);
    free(store->directory);
    free(store);
}

/* Others may write in a source, so no link is followed below its root. */
static int open_shared_directory(const char *path)
{
    struct text reserved = path_parent(text_of(path));
    AUTO(free) char *reserved_path = strndup(reserved.data, reserved.size);
    AUTO(close)
    int fd = reserved_path ? file_open_subdirectory(AT_FDCWD, reserved_path, 0777) : -ENOMEM;
    return fd < 0 ? fd : file_open_subdirectory(fd, path_base(text_of(path)).data, 0777);
}

static int open_private_directory(const char *path)
{
    TRY(file_make_directories(path, 0700));
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int take_lock(struct store *store, struct error *error)
{
    store->directory_fd = is_shared(store) ? open_shared_directory(store->directory)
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

int store_list(const struct store *store, struct buffer *versions, struct error *error)
{
    for (size_t i = 0; store->mirror && i < catalogue_count(&store->mirror->entries); i++) {
        if (buffer_append(versions, &catalogue_at(&store->mirror->entries, i)->number,
                          sizeof(uint32_t)) < 0)
            return error_no_memory(error);
    }
    if (store->mirror)
        return 0;
    AUTO(closedir) DIR *directory = opendir(store->directory);
    if (!directory)
        return errno == ENOENT || errno == ENOTDIR
                   ? 0
                   : error_system(error, -errno, "%s", store->directory);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct text suffix = text_of(entry->d_name);
        int64_t number;
        if (text_to_integer(text_split(&suffix, '.'), &number) && text_is(suffix, "index") &&
            number > 0 && number < UINT32_MAX &&
            buffer_append(versions, &(uint32_t){(uint32_t)number}, sizeof(uint32_t)) < 0)
            return error_no_memory(error);
    }
    if (versions->size > 0)
        qsort(versions->data, versions->size / sizeof(uint32_t), sizeof(uint32_t),
              compare_versions);
    return 0;
}

int store_newest(const struct store *store, uint32_t *version, struct error *error)
{
    AUTO(buffer_release) struct buffer versions = {0};
    TRY(store_list(store, &versions, error));
    *version = versions.size > 0 ? ((const uint32_t *)(versions.data + versions.size))[-1] : 0;
    return 0;
}

static int open_file(const struct store *store, const char *path, bool keeps_copy,
                     struct index **index, struct error *error)
{
    AUTO(close) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return error_system(error, -errno, "%s", path);
    /* Even its owner rewrites a published index, by copying one dataset over another. */
    if (!is_shared(store) && private_copy_is_needless(fd))
        return index_open(fd, path, index, error);
    return keeps_copy ? private_copy_open_cached(fd, path, store->copies_parent, index, error)
                      : private_copy_open(fd, path, store->copies_parent, index, error);
}

static int open_version(const struct store *store, uint32_t version, bool keeps_copy,
                        struct index **index, struct error *error)
{
    struct file_path path = version_path(store, version);
    if (!store->mirror)
        return open_file(store, path.text, keeps_copy, index, error);
    /* It may be only our copy that is damaged. */
    int result = -EBADMSG;
    for (int tries = access(path.text, F_OK) == 0 ? 2 : 1; tries > 0 && result == -EBADMSG;
         tries--) {
        TRY(mirror_fetch(store->mirror, version, path.text, error));
        result = open_file(store, path.text, keeps_copy, index, error);
        if (result == -EBADMSG)
            unlink(path.text);
    }
    return result < 0 ? error_wrap(error, result, "%s", store->mirror->source->name) : 0;
}

int store_open_version(const struct store *store, uint32_t version, struct index **index,
                       struct error *error)
{
    return open_version(store, version, false, index, error);
}

int store_open_version_cached(const struct store *store, uint32_t version, struct index **index,
                              struct error *error)
{
    return open_version(store, version, true, index, error);
}

/* For whoever reads a copy of the dataset over HTTP. A damaged version is left out. */
static int write_catalogue(const struct store *store, struct error *error)
{
    AUTO(buffer_release) struct buffer versions = {0};
    AUTO(buffer_release) struct buffer entries = {0};
    AUTO(buffer_release) struct buffer text = {0};
    if (is_shared(store))
        TRY(store_list(store, &versions, error));
    for (size_t i = 0; i < versions.size / sizeof(uint32_t); i++) {
        uint32_t number = ((const uint32_t *)versions.data)[i];
        struct file_path path = version_path(store, number);
        struct catalogue_entry entry;
        if (catalogue_describe(path.text, number, &entry) == 0 &&
            buffer_append(&entries, &entry, sizeof(entry)) < 0)
            return error_no_memory(error);
    }
    if (versions.size == 0)
        return 0;
    struct file_path path = path_of(store, CATALOGUE_NAME);
    int result = catalogue_format(&entries, &text);
    if (result == 0)
        result = file_replace_at(store->directory_fd, CATALOGUE_NAME, buffer_text(&text),
                                 file_mode(store));
    return result < 0 ? error_system(error, result, "%s", path.text) : 0;
}

/* Whoever had the lock before may have changed the versions, or been killed before it listed them.
 */
int store_lock(struct store *store, struct error *error)
{
    if (store->mirror && !store->mirror->source->site->is_s3)
        return error_set(error, -EROFS, "%s: nothing can be published over plain HTTP",
                         store->mirror->source->name);
    TRY(take_lock(store, error));
    if (!store->mirror)
        return write_catalogue(store, error);
    store->mirror->entries.size = 0;
    int result = mirror_read_catalogues(&store->mirror, 1, error);
    return result == -EACCES ? 0 : result;
}

time_t store_version_time(const struct store *store, uint32_t version)
{
    struct file_path path = version_path(store, version);
    struct stat status;
    return stat(path.text, &status) == 0 ? status.st_mtime : 0;
}

int store_preview(struct store *store, struct builder *builder, struct index **index,
                  struct error *error)
{
    AUTO(close) int fd = file_open_scratch(store->directory);
    if (fd < 0)
        return error_system(error, fd, "%s", store->directory);
    TRY(builder_write(builder, fd, store->directory, error));
    return index_open(fd, store->directory, index, error);
}

static int name_as_next(struct store *store, int fd, const char *unfinished, uint32_t *version,
                        struct error *error)
{
    if (store->mirror) {
        TRY(mirror_publish(store->mirror, unfinished, version, error));
    } else {
        TRY(store_newest(store, version, error));
        ++*version;
    }
    struct file_path path = version_path(store, *version);
    int result = file_commit(fd, store->directory_fd, UNFINISHED_NAME, store->directory_fd,
                             path_base(text_of(path.text)).data);
    return result < 0 ? error_system(error, result, "%s", unfinished)
                      : write_catalogue(store, error);
}

int store_commit(struct store *store, struct builder *builder, uint32_t *version,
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

int store_remove(struct store *store, uint32_t version, struct error *error)
{
    struct file_path path = version_path(store, version);
    if (store->mirror)
        TRY(mirror_remove(store->mirror, version, error));
    if (unlinkat(store->directory_fd, path_base(text_of(path.text)).data, 0) < 0 && !store->mirror)
        return error_system(error, -errno, "%s", path.text);
    return write_catalogue(store, error);
}
