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
    MOST_OPEN_FILES = 4096,
    /* A file with fewer samples than this is read once and done with. */
    FEWEST_MAPPED_SAMPLES = 16,
};

struct open_files {
    size_t capacity;
    bool may_map;
    LIST_HEAD(, held_file) buckets[MOST_OPEN_FILES];
};

/* The limits are the process's, so all of its clients share them. */
static size_t held_count;
static TAILQ_HEAD(, held_file) idle = TAILQ_HEAD_INITIALIZER(idle);
static _Atomic int64_t mappable_bytes;

static void set_mapping_budget(void)
{
    mappable_bytes = mapping_budget(MOST_MAPPED_BYTES);
}

struct open_files *open_files_create(bool may_map)
{
    struct open_files *open_files = calloc(1, sizeof(*open_files));
    if (!open_files)
        return NULL;
    /* The descriptors are the host program's, so most are left to it. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        open_files->capacity = MIN(limit.rlim_cur / 4, (rlim_t)MOST_OPEN_FILES);
    /* So is the address space, where there is an end to it. */
    open_files->may_map = may_map && sizeof(void *) == sizeof(uint64_t) &&
                          getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_mapping_budget);
    return open_files;
}

size_t open_files_capacity(const struct open_files *open_files)
{
    return open_files->capacity;
}

static void held_file_free(struct held_file *held_file)
{
    if (held_file && held_file->fd >= 0) {
        mapping_end(&held_file->mapping, held_file->size, &mappable_bytes);
        close(held_file->fd);
    }
    free(held_file);
}
DEFINE_CLEANUP(struct held_file, held_file_free)

/* After a fork, some may be pinned by threads that the child does not have. */
static void forget(struct held_file *held_file)
{
    if (held_file->users == 0)
        TAILQ_REMOVE(&idle, held_file, idle_link);
    LIST_REMOVE(held_file, bucket_link);
    held_count--;
}

/* Takes a holding from `bucket` or a later one, or returns NULL. */
static struct held_file *take_next(struct open_files *open_files, size_t *bucket)
{
    LOCKED(process_mutex());
    for (; *bucket < MOST_OPEN_FILES; ++*bucket) {
        struct held_file *held_file = LIST_FIRST(&open_files->buckets[*bucket]);
        if (held_file) {
            forget(held_file);
            return held_file;
        }
    }
    return NULL;
}

void open_files_free(struct open_files *open_files)
{
    size_t bucket = 0;
    for (struct held_file *held_file; open_files && (held_file = take_next(open_files, &bucket));)
        held_file_free(held_file);
    free(open_files);
}

struct held_file *open_files_find(struct open_files *open_files, uint64_t stamp)
{
    LOCKED(process_mutex());
    struct held_file *held_file = LIST_FIRST(&open_files->buckets[stamp % MOST_OPEN_FILES]);
    while (held_file && held_file->stamp != stamp)
        held_file = LIST_NEXT(held_file, bucket_link);
    if (held_file && held_file->users++ == 0)
        TAILQ_REMOVE(&idle, held_file, idle_link);
    return held_file;
}

static bool is_wanted(const struct stat *status, uint64_t stamp)
{
    return S_ISREG(status->st_mode) && (stamp == 0 || signature_stamp(status) == stamp);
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

static bool make_room(const struct open_files *open_files, struct held_file **evicted)
{
    if (held_count >= open_files->capacity) {
        *evicted = TAILQ_FIRST(&idle);
        if (!*evicted)
            return false;
        forget(*evicted);
    }
    held_count++;
    return true;
}

/* Two threads may open one file at once. Both copies work, and the spare one ages out. */
struct held_file *open_files_open(struct open_files *open_files, uint64_t stamp, const char *path)
{
    AUTO(held_file_free) struct held_file *evicted = NULL;
    AUTO(held_file_free) struct held_file *held_file = calloc(1, sizeof(*held_file));
    if (!held_file)
        return NULL;
    held_file->stamp = stamp;
    held_file->users = 1;
    held_file->may_map = open_files->may_map;
    held_file->fd = open_if_wanted(path, stamp, &held_file->size);
    held_file->is_refused = held_file->fd < 0;
    if (held_file->fd == -EMFILE || held_file->fd == -ENFILE)
        return NULL;

    LOCKED(process_mutex());
    if (!make_room(open_files, &evicted))
        return NULL;
    LIST_INSERT_HEAD(&open_files->buckets[stamp % MOST_OPEN_FILES], held_file, bucket_link);
    return TAKE(held_file);
}

/* Returns a descriptor to close, or -1. */
static int drop_user(struct held_file *held_file)
{
    LOCKED(process_mutex());
    if (--held_file->users > 0)
        return -1;
    TAILQ_INSERT_TAIL(&idle, held_file, idle_link);
    if (!held_file->is_refused)
        return -1;
    mapping_end(&held_file->mapping, held_file->size, &mappable_bytes);
    return take_fd(&held_file->fd);
}

void held_file_unpin(struct held_file *held_file)
{
    /* A refused file may be a deleted one, whose space its descriptor would hold. */
    int refused = drop_user(held_file);
    if (refused >= 0)
        close(refused);
}

bool held_file_prove(struct held_file *held_file)
{
    struct stat status;
    if (held_file->stamp == 0 ||
        (fstat(held_file->fd, &status) == 0 && is_wanted(&status, held_file->stamp)))
        return true;
    held_file->is_refused = true;
    return false;
}

const char *held_file_map(struct held_file *held_file, const struct batchfs_place *place)
{
    if (!held_file->may_map || place->kind != BATCHFS_PLACE_SOURCE ||
        place->payload_size > held_file->size / FEWEST_MAPPED_SAMPLES ||
        !range_fits(place->offset, place->size, held_file->size))
        return NULL;
    const char *file =
        mapping_use(&held_file->mapping, held_file->fd, held_file->size, &mappable_bytes);
    return file ? file + place->offset : NULL;
}
