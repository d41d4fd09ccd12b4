/* Keeps files open, under keys of the caller's choice, and maps those that are read often.
 * Descriptors and mappings are bounded: the file that was used longest ago makes room. Any thread
 * may call these. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "base/u64_map.h"
#include "io/mapping.h"

struct open_file {
    uint64_t key;
    int fd; /* negative if the opener only wanted its refusal remembered */
    uint64_t size;
    uint64_t stamp; /* for the opener's own use */

    /* Private to fd_cache.c. */
    struct fd_cache *cache;
    struct mapping mapping;
    unsigned users;
    bool is_retired; /* no lookup finds it, and its last user closes it */
    TAILQ_ENTRY(open_file) link;
};

TAILQ_HEAD(open_file_list, open_file);

/* What one or more caches have open between them. */
struct fd_pool {
    /* It guards the caches too, and is never held over a call to a file system. A process that
     * forks must hold it meanwhile, and must never pass `may_wait`. */
    pthread_mutex_t mutex;
    pthread_cond_t room;
    size_t open_count;
    struct open_file_list files; /* the least recently acquired first */
    _Atomic int64_t mappable_bytes;
};

void fd_pool_init(struct fd_pool *pool, int64_t most_mapped_bytes);

/* Set the first two fields, and zero the rest. */
struct fd_cache {
    struct fd_pool *pool;
    size_t capacity; /* with this many open in the pool, it closes one of any cache to open one */
    struct u64_map files;
};

/* Closes all of its files, even those that a thread still held when the process forked. */
void fd_cache_end(struct fd_cache *cache);

/* Holds and returns the file if it is open, else NULL. */
struct open_file *fd_cache_find(struct fd_cache *cache, uint64_t key);

/* Sets `fd` and `size` of a file that has only its key. A failure is not remembered. */
typedef int fd_opener(const void *context, struct open_file *file);

/* Holds the file, and opens it if need be. When every descriptor is in use, this waits, or fails
 * with -EAGAIN. A caller that already holds files must not wait, or two could wait on each other.
 */
int fd_cache_acquire(struct fd_cache *cache, uint64_t key, bool may_wait, fd_opener *opener,
                     const void *context, struct open_file **file);

/* A file that is released as stale is opened afresh by its next user. */
void fd_cache_release(struct open_file *file, bool is_stale);

/* The same for many files, which have different keys, at the cost of one. Acquiring holds as many
 * of the first as it can and returns their number, or fails as the very first does. It may wait. */
int fd_cache_acquire_all(struct fd_cache *cache, const uint64_t *keys, size_t count,
                         fd_opener *opener, const void *context, struct open_file **files);
void fd_cache_release_all(struct open_file **files, size_t count); /* it takes NULL among them */

/* As mapping_use, for a file that is held. */
const char *fd_cache_mapping(struct open_file *file);

/* Has each file that `matches` opened afresh by its next user. It is asked under the mutex. */
typedef bool fd_filter(const void *context, const struct open_file *file);
void fd_cache_drop(struct fd_cache *cache, fd_filter *matches, const void *context);

/* Closes the idle files, and keeps few open from now on. */
void fd_cache_shrink(struct fd_cache *cache);
