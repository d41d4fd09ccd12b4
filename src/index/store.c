#include "index/store.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/number.h"

#define VERSION_NAME "%" PRIu32 ".index"
#define UNFINISHED_NAME "unfinished"
#define LOCK_NAME "lock"

DEFINE_CLEANUP(DIR, closedir)

static char *default_parent(void)
{
    if (geteuid() == 0)
        return strdup("/var/cache/batchfs");
    char *path = NULL;
    const char *cache = getenv("XDG_CACHE_HOME");
    if (cache && cache[0] == '/')
        return asprintf(&path, "%s/batchfs", cache) < 0 ? NULL : path;
    const char *home = getenv("HOME");
    if (!home || home[0] != '/') {
        const struct passwd *user = getpwuid(geteuid());
        home = user ? user->pw_dir : NULL;
    }
    return !home || asprintf(&path, "%s/.cache/batchfs", home) < 0 ? NULL : path;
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
    AUTO(free) char *chosen = parent ? strdup(parent) : default_parent();
    if (!chosen)
        return error_set(error, -ENOENT, "no cache directory for the index: give -o index=DIR");
    AUTO(free) char *directory = directory_for(chosen, label, identity);
    if (!directory)
        return error_no_memory(error);
    int result = file_make_directories(directory, 0700);
    if (result < 0)
        return error_system(error, result, "index directory %s", chosen);
    AUTO(close) int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_system(error, -errno, "index directory %s", directory);
    *store = malloc(sizeof(**store));
    if (!*store)
        return error_no_memory(error);
    **store = (struct store){.directory = TAKE(directory), .fd = take_fd(&fd), .lock_fd = -1};
    return 0;
}

void store_close(struct store *store)
{
    if (!store)
        return;
    cleanup_close(&store->lock_fd);
    close(store->fd);
    free(store->directory);
    free(store);
}

int store_lock(struct store *store, struct error *error)
{
    store->lock_fd = openat(store->fd, LOCK_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (store->lock_fd >= 0 && flock(store->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno == EWOULDBLOCK) {
        log_line("%s: waiting for another process that is indexing", store->directory);
        if (TEMP_FAILURE_RETRY(flock(store->lock_fd, LOCK_EX)) == 0)
            return 0;
    }
    return error_system(error, -errno, "%s/" LOCK_NAME, store->directory);
}

int store_newest(const struct store *store, uint32_t *version, struct error *error)
{
    AUTO(closedir) DIR *directory = opendir(store->directory);
    if (!directory)
        return error_system(error, -errno, "%s", store->directory);
    *version = 0;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct text suffix = text_of(entry->d_name);
        int64_t number;
        if (text_to_integer(text_split(&suffix, '.'), &number) && text_is(suffix, "index") &&
            number > *version && number < UINT32_MAX)
            *version = (uint32_t)number;
    }
    return 0;
}

int store_open_version(const struct store *store, uint32_t version, struct index **index,
                       struct error *error)
{
    AUTO(free) char *path = NULL;
    if (asprintf(&path, "%s/" VERSION_NAME, store->directory, version) < 0)
        return error_no_memory(error);
    return index_open(path, index, error);
}

static int name_as_next(struct store *store, const char *path, uint32_t *version,
                        struct error *error)
{
    TRY(store_newest(store, version, error));
    char name[32];
    snprintf(name, sizeof(name), VERSION_NAME, ++*version);
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    int result = fd < 0 ? -errno : file_commit(fd, store->fd, UNFINISHED_NAME, name);
    return result < 0 ? error_system(error, result, "%s", path) : 0;
}

int store_commit(struct store *store, struct builder *builder, uint32_t *version,
                 struct error *error)
{
    AUTO(free) char *path = NULL;
    if (asprintf(&path, "%s/" UNFINISHED_NAME, store->directory) < 0)
        return error_no_memory(error);
    unlink(path);
    int result = builder_finish(builder, path, error);
    if (result == 0)
        result = name_as_next(store, path, version, error);
    if (result < 0)
        unlink(path);
    return result;
}
