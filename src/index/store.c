#include "index/store.h"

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

#define VERSION_NAME "%" PRIu32 ".index"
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
    snprintf(name, sizeof(name), VERSION_NAME, version);
    return path_of(store, name);
}

static mode_t file_mode(const struct store *store)
{
    return store->is_published ? 0666 : 0600;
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

int store_open(const char *parent, const char *label, const char *identity, bool is_published,
               struct store **store, struct error *error)
{
    AUTO(free) char *directory = directory_for(parent, label, identity);
    if (directory && strlen(directory) > PATH_MAX - 32)
        return error_system(error, -ENAMETOOLONG, "index directory %s", parent);
    *store = directory ? malloc(sizeof(**store)) : NULL;
    if (!*store)
        return error_no_memory(error);
    **store =
        (struct store){.directory = TAKE(directory), .is_published = is_published, .lock_fd = -1};
    return 0;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    cleanup_close(&store->lock_fd);
    free(store->directory);
    free(store);
}

int store_lock(struct store *store, struct error *error)
{
    int result = file_make_directories(store->directory, store->is_published ? 0777 : 0700);
    if (result < 0)
        return error_system(error, result, "index directory %s", store->directory);
    struct file_path path = path_of(store, LOCK_NAME);
    store->lock_fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, file_mode(store));
    if (store->lock_fd >= 0 && flock(store->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno == EWOULDBLOCK) {
        log_line("%s: waiting for another process that is indexing", store->directory);
        if (TEMP_FAILURE_RETRY(flock(store->lock_fd, LOCK_EX)) == 0)
            return 0;
    }
    return error_system(error, -errno, "%s", path.text);
}

static int compare_versions(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

int store_list(const struct store *store, struct buffer *versions, struct error *error)
{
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

int store_open_version(const struct store *store, uint32_t version, struct index **index,
                       struct error *error)
{
    struct file_path path = version_path(store, version);
    return index_open(path.text, index, error);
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
    struct file_path path = path_of(store, UNFINISHED_NAME);
    unlink(path.text);
    int result = builder_write(builder, path.text, file_mode(store), error);
    if (result == 0)
        result = index_open(path.text, index, error);
    unlink(path.text);
    return result;
}

static int name_as_next(struct store *store, const char *unfinished, uint32_t *version,
                        struct error *error)
{
    TRY(store_newest(store, version, error));
    struct file_path path = version_path(store, ++*version);
    AUTO(close) int directory_fd = open(store->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(close) int fd = directory_fd < 0 ? -1 : open(unfinished, O_RDONLY | O_CLOEXEC);
    int result =
        fd < 0 ? -errno
               : file_commit(fd, directory_fd, UNFINISHED_NAME, path_base(text_of(path.text)).data);
    return result < 0 ? error_system(error, result, "%s", unfinished) : 0;
}

int store_commit(struct store *store, struct builder *builder, uint32_t *version,
                 struct error *error)
{
    struct file_path path = path_of(store, UNFINISHED_NAME);
    unlink(path.text);
    int result = builder_write(builder, path.text, file_mode(store), error);
    if (result == 0)
        result = name_as_next(store, path.text, version, error);
    if (result < 0)
        unlink(path.text);
    return result;
}

int store_remove(struct store *store, uint32_t version, struct error *error)
{
    struct file_path path = version_path(store, version);
    return unlink(path.text) < 0 ? error_system(error, -errno, "%s", path.text) : 0;
}
