#include "client/open_files.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "base/lock.h"
#include "base/number.h"
#include "client/process.h"
#include "io/file_signature.h"

/* Each of a loader's processes pays for its own page tables: 64 MiB for this much. */
#define MOST_MAPPED_BYTES ((int64_t)32 << 30)

enum {
    MOST_HOLDINGS = 4096,
    /* A file with fewer samples than this is read once and done with. */
    FEWEST_MAPPED_SAMPLES = 16,
};

struct holdings {
    size_t capacity;
    bool may_map;
    LIST_HEAD(, holding) buckets[MOST_HOLDINGS];
};

/* The limits are the process's, so all of its clients share them. */
static size_t held_count;
static TAILQ_HEAD(, holding) idle = TAILQ_HEAD_INITIALIZER(idle);
static _Atomic int64_t mappable_bytes;

static void set_mapping_budget(void)
{
    mappable_bytes = mapping_budget(MOST_MAPPED_BYTES);
}

struct holdings *holdings_create(bool may_map)
{
    struct holdings *holdings = calloc(1, sizeof(*holdings));
    if (!holdings)
        return NULL;
    /* The descriptors are the host program's, so most are left to it. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        holdings->capacity = MIN(limit.rlim_cur / 4, (rlim_t)MOST_HOLDINGS);
    /* So is the address space, where there is an end to it. */
    holdings->may_map = may_map && sizeof(void *) == sizeof(uint64_t) &&
                        getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_mapping_budget);
    return holdings;
}

size_t holdings_capacity(const struct holdings *holdings)
{
    return holdings->capacity;
}

static void holding_free(struct holding *holding)
{
    if (holding && holding->fd >= 0) {
        mapping_end(&holding->mapping, holding->size, &mappable_bytes);
        close(holding->fd);
    }
    free(holding);
}
DEFINE_CLEANUP(struct holding, holding_free)

/* After a fork, some may be pinned by threads that the child does not have. */
static void forget(struct holding *holding)
{
    if (holding->users == 0)
        TAILQ_REMOVE(&idle, holding, idle_link);
    LIST_REMOVE(holding, bucket_link);
    held_count--;
}

/* Takes a holding from `bucket` or a later one, or returns NULL. */
static struct holding *take_next(struct holdings *holdings, size_t *bucket)
{
    LOCKED(process_mutex());
    for (; *bucket < MOST_HOLDINGS; ++*bucket) {
        struct holding *holding = LIST_FIRST(&holdings->buckets[*bucket]);
        if (holding) {
            forget(holding);
            return holding;
        }
    }
    return NULL;
}

void holdings_free(struct holdings *holdings)
{
    size_t bucket = 0;
    for (struct holding *holding; holdings && (holding = take_next(holdings, &bucket));)
        holding_free(holding);
    free(holdings);
}

struct holding *holdings_find(struct holdings *holdings, uint64_t stamp)
{
    LOCKED(process_mutex());
    struct holding *holding = LIST_FIRST(&holdings->buckets[stamp % MOST_HOLDINGS]);
    while (holding && holding->stamp != stamp)
        holding = LIST_NEXT(holding, bucket_link);
    if (holding && holding->users++ == 0)
        TAILQ_REMOVE(&idle, holding, idle_link);
    return holding;
}

static bool is_wanted(const struct stat *status, uint64_t stamp)
{
    return S_ISREG(status->st_mode) && (stamp == 0 || identity_stamp(status) == stamp);
}

/* In a container the path may be anything, and merely opening a device can have effects. */
static int open_if_wanted(const char *path, uint64_t stamp, uint64_t *size)
{
    struct stat status;
    if (stat(path, &status) < 0 || !is_wanted(&status, stamp))
        return -ESTALE;
    *size = (uint64_t)status.st_size;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return -errno;
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    return fd;
}

static bool make_room(const struct holdings *holdings, struct holding **evicted)
{
    if (held_count >= holdings->capacity) {
        *evicted = TAILQ_FIRST(&idle);
        if (!*evicted)
            return false;
        forget(*evicted);
    }
    held_count++;
    return true;
}

/* Two threads may open one file at once. Both copies work, and the spare one ages out. */
struct holding *holdings_open(struct holdings *holdings, uint64_t stamp, const char *path)
{
    AUTO(holding_free) struct holding *evicted = NULL;
    AUTO(holding_free) struct holding *holding = calloc(1, sizeof(*holding));
    if (!holding)
        return NULL;
    holding->stamp = stamp;
    holding->users = 1;
    holding->may_map = holdings->may_map;
    holding->fd = open_if_wanted(path, stamp, &holding->size);
    holding->is_refused = holding->fd < 0;
    if (holding->fd == -EMFILE || holding->fd == -ENFILE)
        return NULL;

    LOCKED(process_mutex());
    if (!make_room(holdings, &evicted))
        return NULL;
    LIST_INSERT_HEAD(&holdings->buckets[stamp % MOST_HOLDINGS], holding, bucket_link);
    return TAKE(holding);
}

/* Returns a descriptor to close, or -1. */
static int drop_user(struct holding *holding)
{
    LOCKED(process_mutex());
    if (--holding->users > 0)
        return -1;
    TAILQ_INSERT_TAIL(&idle, holding, idle_link);
    if (!holding->is_refused)
        return -1;
    mapping_end(&holding->mapping, holding->size, &mappable_bytes);
    return take_fd(&holding->fd);
}

void holding_unpin(struct holding *holding)
{
    /* A refused file may be a deleted one, whose space its descriptor would hold. */
    int refused = drop_user(holding);
    if (refused >= 0)
        close(refused);
}

bool holding_prove(struct holding *holding)
{
    struct stat status;
    if (holding->stamp == 0 ||
        (fstat(holding->fd, &status) == 0 && is_wanted(&status, holding->stamp)))
        return true;
    holding->is_refused = true;
    return false;
}

const char *holding_map(struct holding *holding, const struct batchfs_place *place)
{
    if (!holding->may_map || place->kind != BATCHFS_PLACE_SOURCE ||
        place->payload_size > holding->size / FEWEST_MAPPED_SAMPLES ||
        !range_fits(place->offset, place->size, holding->size))
        return NULL;
    const char *file = mapping_use(&holding->mapping, holding->fd, holding->size, &mappable_bytes);
    return file ? file + place->offset : NULL;
}
