/* A descriptor is counted from before it is opened until after it is closed. Both happen outside
 * the mutex, so a file system that hangs holds up only the threads that need it. */
#include "io/fd_cache.h"

#include <errno.h>

#include "base/lock.h"
#include "base/number.h"

enum {
    MOST_OPEN_WHEN_SHRUNK = 64
};

void fd_pool_init(struct fd_pool *pool, int64_t most_mapped_bytes)
{
    *pool = (struct fd_pool){.mappable_bytes = mapping_budget(most_mapped_bytes)};
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->room, NULL);
    TAILQ_INIT(&pool->files);
}

static void retire(struct open_file *file)
{
    if (!file->is_retired)
        u64_map_remove(&file->cache->files, u64_map_key(file->key));
    file->is_retired = true;
}

static void close_file(struct fd_pool *pool, struct open_file *file)
{
    if (!file)
        return;
    mapping_end(&file->mapping, file->size, &pool->mappable_bytes);
    cleanup_close(&file->fd);
    free(file);
}

static void close_and_uncount(struct fd_pool *pool, struct open_file *file)
{
    close_file(pool, file);
    LOCKED(&pool->mutex);
    pool->open_count--;
    pthread_cond_broadcast(&pool->room);
}

static void close_all(struct fd_pool *pool, const struct open_file_list *closing)
{
    for (struct open_file *file = TAILQ_FIRST(closing), *next; file; file = next) {
        next = TAILQ_NEXT(file, link);
        close_and_uncount(pool, file);
    }
}

static struct open_file *hold_if_open(struct fd_cache *cache, uint64_t key)
{
    struct open_file *file = u64_map_find_pointer(&cache->files, u64_map_key(key));
    if (!file)
        return NULL;
    file->users++;
    /* The order is not worth keeping while there is plenty of room. */
    if (cache->pool->open_count >= cache->capacity / 2) {
        TAILQ_REMOVE(&cache->pool->files, file, link);
        TAILQ_INSERT_TAIL(&cache->pool->files, file, link);
    }
    return file;
}

struct open_file *fd_cache_find(struct fd_cache *cache, uint64_t key)
{
    LOCKED(&cache->pool->mutex);
    return hold_if_open(cache, key);
}

static struct open_file *take_oldest_idle(struct fd_pool *pool)
{
    struct open_file *file = TAILQ_FIRST(&pool->files);
    while (file && file->users > 0)
        file = TAILQ_NEXT(file, link);
    if (file) {
        retire(file);
        TAILQ_REMOVE(&pool->files, file, link);
    }
    return file;
}

/* Finds the file, or reserves a descriptor for it. The caller closes `*evicted`. */
static int find_or_reserve(struct fd_cache *cache, uint64_t key, bool may_wait,
                           struct open_file **file, struct open_file **evicted)
{
    struct fd_pool *pool = cache->pool;
    LOCKED(&pool->mutex);
    while (!(*file = hold_if_open(cache, key))) {
        if (pool->open_count < cache->capacity) {
            pool->open_count++;
            return 0;
        }
        *evicted = take_oldest_idle(pool);
        if (*evicted)
            return 0;
        if (!may_wait)
            return -EAGAIN;
        pthread_cond_wait(&pool->room, &pool->mutex);
    }
    return 0;
}

/* A file that cannot be listed, as when two threads open it at once, still serves its opener. */
static void insert(struct fd_cache *cache, struct open_file *file)
{
    uint64_t key = u64_map_key(file->key);
    LOCKED(&cache->pool->mutex);
    file->is_retired = u64_map_find(&cache->files, key) != 0 ||
                       u64_map_set(&cache->files, key, (uintptr_t)file) < 0;
    TAILQ_INSERT_TAIL(&cache->pool->files, file, link);
}

int fd_cache_acquire(struct fd_cache *cache, uint64_t key, bool may_wait, fd_opener *opener,
                     const void *context, struct open_file **file)
{
    struct open_file *evicted = NULL;
    TRY(find_or_reserve(cache, key, may_wait, file, &evicted));
    if (*file)
        return 0;
    close_file(cache->pool, evicted);

    struct open_file *opened = malloc(sizeof(*opened));
    if (opened)
        *opened = (struct open_file){.key = key, .fd = -1, .cache = cache, .users = 1};
    int result = opened ? opener(context, opened) : -ENOMEM;
    if (result < 0) {
        close_and_uncount(cache->pool, opened);
        return result == -EAGAIN ? -EBUSY : result;
    }
    insert(cache, opened);
    *file = opened;
    return 0;
}

int fd_cache_acquire_all(struct fd_cache *cache, const uint64_t *keys, size_t count,
                         fd_opener *opener, const void *context, struct open_file **files)
{
    pthread_mutex_lock(&cache->pool->mutex);
    for (size_t i = 0; i < count; i++)
        files[i] = hold_if_open(cache, keys[i]);
    pthread_mutex_unlock(&cache->pool->mutex);

    size_t held = 0;
    int result = 0;
    while (held < count && result == 0) {
        if (!files[held])
            result = fd_cache_acquire(cache, keys[held], false, opener, context, &files[held]);
        held += result == 0;
    }
    fd_cache_release_all(files + held, count - held);
    if (held > 0)
        return (int)held;
    if (result == -EAGAIN)
        result = fd_cache_acquire(cache, keys[0], true, opener, context, &files[0]);
    return result < 0 ? result : 1;
}

void fd_cache_release_all(struct open_file **files, size_t count)
{
    struct fd_pool *pool = NULL;
    for (size_t i = 0; i < count && !pool; i++)
        pool = files[i] ? files[i]->cache->pool : NULL;
    if (!pool)
        return;
    struct open_file_list closing = TAILQ_HEAD_INITIALIZER(closing);
    pthread_mutex_lock(&pool->mutex);
    for (size_t i = 0; i < count; i++) {
        if (files[i] && --files[i]->users == 0 && files[i]->is_retired) {
            TAILQ_REMOVE(&pool->files, files[i], link);
            TAILQ_INSERT_TAIL(&closing, files[i], link);
        }
    }
    pthread_cond_broadcast(&pool->room);
    pthread_mutex_unlock(&pool->mutex);
    close_all(pool, &closing);
}

void fd_cache_release(struct open_file *file, bool is_stale)
{
    if (is_stale) {
        LOCKED(&file->cache->pool->mutex);
        retire(file);
    }
    fd_cache_release_all(&file, 1);
}

const char *fd_cache_mapping(struct open_file *file)
{
    return mapping_use(&file->mapping, file->fd, file->size, &file->cache->pool->mappable_bytes);
}

/* With no filter it takes every file, held or not. */
void fd_cache_drop(struct fd_cache *cache, fd_filter *matches, const void *context)
{
    struct fd_pool *pool = cache->pool;
    struct open_file_list closing = TAILQ_HEAD_INITIALIZER(closing);
    struct open_file *next;
    pthread_mutex_lock(&pool->mutex);
    for (struct open_file *file = TAILQ_FIRST(&pool->files); file; file = next) {
        next = TAILQ_NEXT(file, link);
        if (file->cache != cache || (matches && !matches(context, file)))
            continue;
        retire(file);
        if (file->users == 0 || !matches) {
            TAILQ_REMOVE(&pool->files, file, link);
            TAILQ_INSERT_TAIL(&closing, file, link);
        }
    }
    pthread_mutex_unlock(&pool->mutex);
    close_all(pool, &closing);
}

void fd_cache_end(struct fd_cache *cache)
{
    fd_cache_drop(cache, NULL, NULL);
    u64_map_release(&cache->files);
}

static bool is_idle(const void *context, const struct open_file *file)
{
    (void)context;
    return file->users == 0;
}

void fd_cache_shrink(struct fd_cache *cache)
{
    pthread_mutex_lock(&cache->pool->mutex);
    cache->capacity = MIN(cache->capacity / 16 + 1, (size_t)MOST_OPEN_WHEN_SHRUNK);
    pthread_mutex_unlock(&cache->pool->mutex);
    fd_cache_drop(cache, is_idle, NULL);
}
