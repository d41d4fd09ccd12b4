/* An object keeps its place in the file for good; eviction only punches its blocks out. So there is
 * no allocator, and the file's length, though not its size on disk, may reach that of the dataset.
 */
#include "cache/expansions.h"

#include <fcntl.h>
#include <search.h>
#include <sys/queue.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/number.h"

#define BLOCK (4 * KIB)
#define FILL_CHUNK (256 * KIB)

enum state {
    ABSENT,
    FILLING,
    READY,
};

struct expansion {
    uint64_t key;
    uint64_t offset;
    uint64_t footprint;
    enum state state;
    unsigned pins;
    TAILQ_ENTRY(expansion) idle_link;
};

struct expansions {
    char *directory;
    pthread_mutex_t mutex;
    pthread_cond_t filled;
    int fd;
    int64_t capacity;
    uint64_t used;
    uint64_t length;
    bool has_warned;
    void *by_key; /* a tsearch tree */
    TAILQ_HEAD(, expansion) idle;
};

int expansions_create(const char *directory, int64_t capacity, struct expansions **expansions)
{
    AUTO(free) struct expansions *created = calloc(1, sizeof(*created));
    if (!created || (directory && !(created->directory = strdup(directory))))
        return -ENOMEM;
    created->fd = -1;
    created->capacity = directory ? capacity : 0;
    created->has_warned = !directory;
    pthread_mutex_init(&created->mutex, NULL);
    pthread_cond_init(&created->filled, NULL);
    TAILQ_INIT(&created->idle);
    *expansions = TAKE(created);
    return 0;
}

void expansions_free(struct expansions *expansions)
{
    if (!expansions)
        return;
    tdestroy(expansions->by_key, free);
    cleanup_close(&expansions->fd);
    free(expansions->directory);
    free(expansions);
}

static int compare_keys(const void *a, const void *b)
{
    return COMPARE(((const struct expansion *)a)->key, ((const struct expansion *)b)->key);
}

static struct expansion *look_up(struct expansions *expansions, uint64_t key)
{
    struct expansion **found =
        tfind(&(struct expansion){.key = key}, &expansions->by_key, compare_keys);
    return found ? *found : NULL;
}

static struct expansion *pin(struct expansions *expansions, struct expansion *expansion)
{
    if (expansion->pins++ == 0)
        TAILQ_REMOVE(&expansions->idle, expansion, idle_link);
    return expansion;
}

struct expansion *expansions_find(struct expansions *expansions, uint64_t key)
{
    LOCKED(&expansions->mutex);
    struct expansion *expansion = look_up(expansions, key);
    return expansion && expansion->state == READY ? pin(expansions, expansion) : NULL;
}

void expansions_unpin(struct expansions *expansions, struct expansion *expansion)
{
    LOCKED(&expansions->mutex);
    if (--expansion->pins == 0)
        TAILQ_INSERT_TAIL(&expansions->idle, expansion, idle_link);
}

static void warn_once(struct expansions *expansions, const char *why)
{
    if (!expansions->has_warned)
        log_line("cache %s: %s, so compressed data will be expanded more than once; "
                 "see cache= and cache_size=",
                 expansions->directory, why);
    expansions->has_warned = true;
}

static void open_file(struct expansions *expansions)
{
    struct statvfs space;
    int result = file_make_directories(expansions->directory, 0700);
    expansions->fd = result < 0 ? result : file_open_scratch(expansions->directory);
    if (expansions->fd < 0) {
        warn_once(expansions, strerror(-expansions->fd));
        expansions->capacity = 0;
    } else if (expansions->capacity == EXPANSIONS_HALF_OF_FREE_SPACE) {
        bool known = fstatvfs(expansions->fd, &space) == 0;
        expansions->capacity = known ? (int64_t)(space.f_bavail * space.f_frsize / 2) : 0;
    }
}

/* Where holes cannot be punched, the space stays counted as used. */
static void discard(struct expansions *expansions, struct expansion *expansion)
{
    expansion->state = ABSENT;
    if (fallocate(expansions->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)expansion->offset, (off_t)expansion->footprint) == 0)
        expansions->used -= expansion->footprint;
}

static bool make_room(struct expansions *expansions, uint64_t footprint)
{
    if (expansions->fd < 0 && expansions->capacity != 0)
        open_file(expansions);
    uint64_t capacity = (uint64_t)expansions->capacity;
    while (!range_fits(expansions->used, footprint, capacity)) {
        warn_once(expansions, "it is full");
        struct expansion *oldest = TAILQ_FIRST(&expansions->idle);
        if (!oldest || footprint > capacity)
            return false;
        TAILQ_REMOVE(&expansions->idle, oldest, idle_link);
        discard(expansions, oldest);
    }
    expansions->used += footprint;
    return true;
}

static struct expansion *find_or_place(struct expansions *expansions, uint64_t key, uint64_t size)
{
    struct expansion *found = look_up(expansions, key);
    if (found)
        return found;
    AUTO(free) struct expansion *placed = malloc(sizeof(*placed));
    if (!placed)
        return NULL;
    *placed =
        (struct expansion){.key = key, .footprint = round_up(size, BLOCK), .offset = UINT64_MAX};
    return tsearch(placed, &expansions->by_key, compare_keys) ? TAKE(placed) : NULL;
}

/* Returns the expansion pinned, and either ready or the caller's to fill. */
static struct expansion *claim(struct expansions *expansions, uint64_t key, uint64_t size,
                               bool *must_fill)
{
    LOCKED(&expansions->mutex);
    struct expansion *expansion = find_or_place(expansions, key, size);
    while (expansion && expansion->state == FILLING)
        pthread_cond_wait(&expansions->filled, &expansions->mutex);
    if (!expansion || expansion->state == READY)
        return expansion ? pin(expansions, expansion) : NULL;
    if (!make_room(expansions, expansion->footprint))
        return NULL;
    if (expansion->offset == UINT64_MAX) {
        expansion->offset = expansions->length;
        expansions->length += expansion->footprint;
    }
    expansion->state = FILLING;
    expansion->pins = 1;
    *must_fill = true;
    return expansion;
}

/* The filler's failure is returned; the disk's goes in `*disk_failure`. */
static int write_content(int fd, const struct expansion *expansion, uint64_t size,
                         struct expansion_filler filler, int *disk_failure, struct error *error)
{
    AUTO(free) char *chunk = malloc(FILL_CHUNK);
    if (!chunk)
        return error_no_memory(error);
    for (uint64_t done = 0; done < size && *disk_failure == 0; done += FILL_CHUNK) {
        size_t step = MIN(size - done, FILL_CHUNK);
        TRY(filler.read(filler.context, chunk, step, done, error));
        *disk_failure = file_write_at(fd, chunk, step, expansion->offset + done);
    }
    return 0;
}

int expansions_fill(struct expansions *expansions, uint64_t key, uint64_t size,
                    struct expansion_filler filler, struct expansion **expansion,
                    struct error *error)
{
    bool must_fill = false;
    *expansion = claim(expansions, key, size, &must_fill);
    if (!must_fill)
        return 0;
    int disk_failure = 0;
    int result = write_content(expansions->fd, *expansion, size, filler, &disk_failure, error);

    LOCKED(&expansions->mutex);
    pthread_cond_broadcast(&expansions->filled);
    (*expansion)->state = READY;
    if (result < 0 || disk_failure < 0)
        discard(expansions, TAKE(*expansion));
    /* The disk has shown how much it takes. */
    if (disk_failure < 0) {
        warn_once(expansions, strerror(-disk_failure));
        expansions->capacity = (int64_t)expansions->used;
    }
    return result;
}

int expansions_fd(const struct expansions *expansions)
{
    return expansions->fd;
}

uint64_t expansion_offset(const struct expansion *expansion)
{
    return expansion->offset;
}
