#include "dataset/verified_files.h"

#include <errno.h>

#include "base/cancel.h"
#include "base/lock.h"
#include "base/memory_limit.h"
#include "base/number.h"
#include "base/u64_map.h"

/* For each kind. As hashes, it stands for 512 GiB of files. */
#define LARGEST_BUDGET (64 * MIB)

struct verified_files {
    pthread_mutex_t mutex;
    pthread_cond_t filled;
    struct u64_map records;
    uint64_t budget;
    uint64_t used[VERIFIED_KIND_COUNT];
    TAILQ_HEAD(, verified_file) idle[VERIFIED_KIND_COUNT];
};

static struct verified_file *find(const struct verified_files *files, uint64_t name)
{
    return u64_map_find_pointer(&files->records, u64_map_key(name));
}

static void unlist(struct verified_files *files, struct verified_file *record)
{
    if (record->is_listed)
        u64_map_remove(&files->records, record->key);
    record->is_listed = false;
}

static void destroy(struct verified_files *files, struct verified_file *record)
{
    unlist(files, record);
    files->used[record->kind] -= record->cost;
    free(record);
}

/* Returns whether the records that are left take no more than `limit`. */
static bool shrink(struct verified_files *files, enum verified_kind kind, uint64_t limit)
{
    for (struct verified_file *oldest = TAILQ_FIRST(&files->idle[kind]), *next;
         oldest && files->used[kind] > limit; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        TAILQ_REMOVE(&files->idle[kind], oldest, link);
        destroy(files, oldest);
    }
    return files->used[kind] <= limit;
}

struct verified_files *verified_files_create(void)
{
    struct verified_files *files = malloc(sizeof(*files));
    if (!files)
        return NULL;
    *files = (struct verified_files){.mutex = PTHREAD_MUTEX_INITIALIZER,
                                     .filled = PTHREAD_COND_INITIALIZER,
                                     .budget = MIN(LARGEST_BUDGET, memory_limit() / 64)};
    for (enum verified_kind kind = 0; kind < VERIFIED_KIND_COUNT; kind++)
        TAILQ_INIT(&files->idle[kind]);
    return files;
}

void verified_files_free(struct verified_files *files)
{
    if (!files)
        return;
    for (enum verified_kind kind = 0; kind < VERIFIED_KIND_COUNT; kind++)
        shrink(files, kind, 0);
    u64_map_release(&files->records);
    free(files);
}

/* No read can do without hashes or chunks, so those that are in use may exceed their budget. */
static enum verified_kind make_room(struct verified_files *files, const uint64_t *sizes)
{
    uint64_t content = sizes[VERIFIED_CONTENT];
    if (content > 0 && content <= files->budget / 2 &&
        shrink(files, VERIFIED_CONTENT, files->budget - content))
        return VERIFIED_CONTENT;
    enum verified_kind kind = sizes[VERIFIED_CHUNK] > 0 ? VERIFIED_CHUNK : VERIFIED_HASHES;
    shrink(files, kind, files->budget - MIN(sizes[kind], files->budget));
    return kind;
}

static struct verified_file *add(struct verified_files *files, uint64_t name, const uint64_t *sizes)
{
    enum verified_kind kind = make_room(files, sizes);
    uint64_t cost = sizeof(struct verified_file) + sizes[kind];
    AUTO(free) struct verified_file *record = malloc(cost);
    if (!record || u64_map_set(&files->records, u64_map_key(name), (uintptr_t)record) < 0)
        return NULL;
    *record = (struct verified_file){.kind = kind,
                                     .data = record + 1,
                                     .key = u64_map_key(name),
                                     .cost = cost,
                                     .users = 1,
                                     .is_listed = true};
    files->used[kind] += cost;
    return TAKE(record);
}

static int acquire(struct verified_files *files, uint64_t name, const uint64_t *sizes,
                   struct verified_file **record)
{
    LOCKED(&files->mutex);
    while ((*record = find(files, name)) && !(*record)->is_filled)
        TRY(cancel_cond_wait(&files->filled, &files->mutex, INT64_MAX));
    if (!*record)
        return (*record = add(files, name, sizes)) ? 0 : -ENOMEM;
    if ((*record)->users++ == 0)
        TAILQ_REMOVE(&files->idle[(*record)->kind], *record, link);
    return 0;
}

int verified_files_acquire(struct verified_files *files, uint32_t inode,
                           const uint64_t sizes[VERIFIED_KIND_COUNT], struct verified_file **record)
{
    return acquire(files, inode, sizes, record);
}

int verified_files_acquire_chunk(struct verified_files *files, uint32_t inode, uint32_t chunk,
                                 uint64_t size, struct verified_file **record)
{
    const uint64_t sizes[VERIFIED_KIND_COUNT] = {[VERIFIED_CHUNK] = size};
    return acquire(files, (chunk + 1ULL) << 32 | inode, sizes, record);
}

void verified_files_release(struct verified_files *files, struct verified_file *record, bool keeps)
{
    LOCKED(&files->mutex);
    if (!record->is_filled) {
        record->is_filled = keeps;
        pthread_cond_broadcast(&files->filled);
    }
    if (!keeps)
        unlist(files, record);
    if (--record->users > 0)
        return;
    if (record->is_listed)
        TAILQ_INSERT_TAIL(&files->idle[record->kind], record, link);
    else
        destroy(files, record);
}

bool verified_files_has_content(struct verified_files *files, uint32_t inode)
{
    LOCKED(&files->mutex);
    const struct verified_file *record = find(files, inode);
    return record && record->kind == VERIFIED_CONTENT;
}
