/* One mutex guards the table and the counts. Except in bulk, opening and closing happen
 * outside it, so a file system that hangs holds up only the threads that need it. */
#include "io/fd_cache.h"

#include <sys/resource.h>

#include "base/lock.h"
#include "base/number.h"

enum {
    MOST_FD_CACHE = 16384, /* well under the kernel's 65,530 mappings */
    MOST_OPEN_WHEN_SHRUNK = 64,
};

struct fd_cache {
    struct object_catalog catalog;
    _Atomic int64_t mappable_bytes;

    pthread_mutex_t mutex;
    pthread_cond_t room;
    size_t capacity;
    size_t open_count;
    TAILQ_HEAD(, open_file) idle;
    LIST_HEAD(, open_file) buckets[MOST_FD_CACHE];
};

/* Half of the descriptor limit stays free for rings, the index and /dev/fuse. */
static size_t descriptor_allowance(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur < 32)
        return 1;
    return MIN((limit.rlim_cur - 16) / 2, (rlim_t)MOST_FD_CACHE);
}

int fd_cache_create(struct object_catalog catalog, struct fd_cache **files)
{
    struct fd_cache *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    created->catalog = catalog;
    created->mappable_bytes = mapping_budget(INT64_MAX);
    created->capacity = descriptor_allowance();
    pthread_mutex_init(&created->mutex, NULL);
    pthread_cond_init(&created->room, NULL);
    TAILQ_INIT(&created->idle);
    *files = created;
    return 0;
}

static void close_file(struct fd_cache *files, struct open_file *file)
{
    if (!file)
        return;
    mapping_end(&file->mapping, file->object.size, &files->mappable_bytes);
    close(file->fd);
    free(file);
}

void fd_cache_free(struct fd_cache *files)
{
    if (!files)
        return;
    fd_cache_shrink(files);
    free(files);
}

static void return_slot(struct fd_cache *files)
{
    LOCKED(&files->mutex);
    files->open_count--;
    pthread_cond_broadcast(&files->room);
}

static struct open_file *use_if_open(struct fd_cache *files, uint32_t number)
{
    struct open_file *file = LIST_FIRST(&files->buckets[number % MOST_FD_CACHE]);
    while (file && file->number != number)
        file = LIST_NEXT(file, bucket_link);
    if (file && file->users++ == 0)
        TAILQ_REMOVE(&files->idle, file, idle_link);
    return file;
}

static struct open_file *take_oldest(struct fd_cache *files)
{
    struct open_file *file = TAILQ_FIRST(&files->idle);
    if (file) {
        TAILQ_REMOVE(&files->idle, file, idle_link);
        LIST_REMOVE(file, bucket_link);
    }
    return file;
}

void fd_cache_shrink(struct fd_cache *files)
{
    LOCKED(&files->mutex);
    files->capacity = MIN(files->capacity / 16 + 1, (size_t)MOST_OPEN_WHEN_SHRUNK);
    for (struct open_file *file; (file = take_oldest(files)); files->open_count--)
        close_file(files, file);
    pthread_cond_broadcast(&files->room);
}

void fd_cache_drop_portable(struct fd_cache *files)
{
    LOCKED(&files->mutex);
    for (size_t bucket = 0; bucket < MOST_FD_CACHE; bucket++) {
        for (struct open_file *file = LIST_FIRST(&files->buckets[bucket]), *next; file;
             file = next) {
            next = LIST_NEXT(file, bucket_link);
            if (!file->object.allows_copy)
                continue;
            LIST_REMOVE(file, bucket_link);
            file->retired = true;
            if (file->users > 0)
                continue;
            TAILQ_REMOVE(&files->idle, file, idle_link);
            close_file(files, file);
            files->open_count--;
        }
    }
    pthread_cond_broadcast(&files->room);
}

/* Finds the file, or claims a slot for it. The caller closes `*evicted`. */
static int find_or_claim(struct fd_cache *files, uint32_t number, bool may_wait,
                         struct open_file **file, struct open_file **evicted)
{
    LOCKED(&files->mutex);
    while (!(*file = use_if_open(files, number))) {
        if (files->open_count < files->capacity) {
            files->open_count++;
            return 0;
        }
        *evicted = take_oldest(files);
        if (*evicted)
            return 0;
        if (!may_wait)
            return -EAGAIN;
        pthread_cond_wait(&files->room, &files->mutex);
    }
    return 0;
}

/* Two threads may open one object at once. Both copies work, and the spare one ages out. */
static int open_into_slot(struct fd_cache *files, uint32_t number, struct open_file **file)
{
    struct object object = files->catalog.find(files->catalog.context, number);
    AUTO(close) int fd = source_open_object(object.source, object.path);
    if (fd < 0)
        return fd == -EAGAIN ? -EBUSY : fd;
    *file = malloc(sizeof(**file));
    if (!*file)
        return -ENOMEM;
    **file = (struct open_file){.number = number, .object = object, .fd = take_fd(&fd), .users = 1};
    LOCKED(&files->mutex);
    LIST_INSERT_HEAD(&files->buckets[number % MOST_FD_CACHE], *file, bucket_link);
    return 0;
}

int fd_cache_acquire(struct fd_cache *files, uint32_t number, bool may_wait,
                     struct open_file **file)
{
    struct open_file *evicted = NULL;
    TRY(find_or_claim(files, number, may_wait, file, &evicted));
    if (*file)
        return 0;
    close_file(files, evicted);
    int result = open_into_slot(files, number, file);
    if (result < 0)
        return_slot(files);
    return result;
}

/* Returns whether the caller must close the file. */
static bool drop_user(struct fd_cache *files, struct open_file *file, bool stale)
{
    LOCKED(&files->mutex);
    if (stale && !file->retired) {
        file->retired = true;
        LIST_REMOVE(file, bucket_link);
    }
    if (--file->users > 0)
        return false;
    if (!file->retired) {
        TAILQ_INSERT_TAIL(&files->idle, file, idle_link);
        pthread_cond_broadcast(&files->room);
    }
    return file->retired;
}

void fd_cache_release(struct fd_cache *files, struct open_file *file, bool stale)
{
    if (drop_user(files, file, stale)) {
        close_file(files, file);
        return_slot(files);
    }
}

const char *fd_cache_mapping(struct fd_cache *files, struct open_file *file)
{
    return mapping_use(&file->mapping, file->fd, file->object.size, &files->mappable_bytes);
}
