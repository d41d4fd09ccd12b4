#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "cache/cache_state.h"

enum {
    SHARE_OF_MEMORY = 8
};

int cache_create(const struct cache_options *options, struct cache **cache)
{
    AUTO(free) struct cache *created = calloc(1, sizeof(*created));
    const struct disk_options *disk = &options->disk;
    bool has_disk = disk->directory && disk->capacity != 0;
    AUTO(free) char *directory = has_disk ? strdup(disk->directory) : NULL;
    if (!created || (has_disk && !directory) || policy_start(&created->policy) < 0)
        return -ENOMEM;
    created->options = *options;
    created->options.disk.directory = TAKE(directory);
    created->is_disk_settled = !has_disk;
    pthread_mutex_init(&created->opening, NULL);
    pthread_mutex_init(&created->mutex, NULL);
    pthread_cond_init(&created->changed, NULL);
    pthread_cond_init(&created->has_work, NULL);
    STAILQ_INIT(&created->for_disk);
    memory_start(&created->memory, &created->policy);
    *cache = TAKE(created);
    return 0;
}

void cache_free(struct cache *cache)
{
    if (!cache)
        return;
    if (cache->disk) {
        disk_say_leaving(cache->disk);
        mover_stop(cache);
        disk_close(cache->disk);
    }
    memory_end(&cache->memory);
    policy_end(&cache->policy);
    free((char *)cache->options.disk.directory);
    free(cache);
}

/* In a container, the root of the cgroup tree is the container's own. */
static uint64_t usable_memory(void)
{
    static const char *const limits[] = {"/sys/fs/cgroup/memory.max",
                                         "/sys/fs/cgroup/memory/memory.limit_in_bytes"};
    int64_t size = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        AUTO(free) char *line = NULL;
        int64_t limit;
        if (file_read_line(limits[i], &line) == 0 && text_to_integer(text_of(line), &limit))
            size = MIN(size, limit);
    }
    return (uint64_t)size;
}

void cache_set_ram_size(struct cache *cache, int64_t size)
{
    LOCKED(&cache->mutex);
    cache->memory.capacity = size < 0 ? usable_memory() / SHARE_OF_MEMORY : (uint64_t)size;
    counters_add(COUNTER_RAM_CAPACITY, cache->memory.capacity);
}

void cache_set_peers(struct cache *cache, struct peers *peers)
{
    cache->peers = peers;
}

int cache_open_disk(struct cache *cache, struct error *error)
{
    LOCKED(&cache->opening);
    if (cache->is_disk_settled)
        return 0;
    int result =
        disk_open(&cache->options.disk, &cache->policy, cache->options.engine, &cache->disk, error);
    if (result == 0 && mover_start(cache) < 0) {
        disk_close(TAKE(cache->disk));
        result = error_set(error, -EAGAIN, "cannot start a thread");
    }
    cache->is_disk_settled = true;
    return result;
}

struct disk *cache_disk(struct cache *cache)
{
    if (!cache->is_disk_settled) {
        struct error error;
        if (cache_open_disk(cache, &error) < 0)
            log_line("%s; going on with no disk cache", error.message);
    }
    return cache->disk;
}

struct policy *cache_policy(struct cache *cache)
{
    return &cache->policy;
}
