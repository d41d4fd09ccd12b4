/* This uses pread and not a mapping, which would need a handler for SIGBUS. */
#include "client/haul.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/uio.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/number.h"
#include "cache/leaves.h"

#define SMALLEST_SHARE MIB      /* pays for starting a thread */
#define ADVICE_STEP (128 * KIB) /* the kernel ignores more than a device's read-ahead */
#define LEAVES_SIZE (128 * KIB)
#define LEAVES_STEP ((LEAVES_SIZE / LEAF_SIZE - 1) * LEAF_CONTENT)

enum {
    MOST_HELPERS = 3
};

struct crew {
    struct haul *haul;
    bool may_wait;
    atomic_size_t next;
    atomic_bool has_unread;
};

static struct leaf_range leaves_of(const struct batchfs_place *place, uint32_t skip, uint32_t size)
{
    return (struct leaf_range){place->proof, place->record_size, place->skipped + skip, size};
}

void haul_advise(const struct batchfs_place *place, const struct holding *holding)
{
    struct leaf_range leaves = leaves_of(place, 0, place->size);
    bool is_cached = place->kind == BATCHFS_PLACE_CACHE;
    uint64_t start = place->offset + (is_cached ? leaves_start(&leaves) : 0);
    uint64_t end = start + (is_cached ? leaves_span(&leaves) : place->size);
    for (; start < end; start += ADVICE_STEP)
        posix_fadvise(holding->fd, (off_t)start, (off_t)MIN(end - start, ADVICE_STEP),
                      POSIX_FADV_WILLNEED);
}

static enum haul_outcome read_file(struct holding *holding, bool may_wait, char *data, size_t size,
                                   uint64_t offset)
{
    if (may_wait)
        return file_read_at(holding->fd, data, size, offset) == (ssize_t)size ? HAUL_READ
                                                                              : HAUL_FAILED;
    if (holding->always_waits)
        return HAUL_UNREAD;
    ssize_t count = preadv2(holding->fd, &(struct iovec){data, size}, 1, (off_t)offset, RWF_NOWAIT);
    if (count < 0 && errno != EAGAIN)
        holding->always_waits = true;
    return count == (ssize_t)size ? HAUL_READ : HAUL_UNREAD;
}

static enum haul_outcome read_leaves(const struct haul_piece *piece, bool may_wait, char **leaves)
{
    if (!*leaves && !(*leaves = malloc(LEAVES_SIZE)))
        return HAUL_FAILED;
    for (uint32_t done = 0; done < piece->size; done += LEAVES_STEP) {
        struct leaf_range range = leaves_of(piece->place, piece->skip + done,
                                            (uint32_t)MIN(piece->size - done, LEAVES_STEP));
        enum haul_outcome outcome =
            read_file(piece->holding, may_wait, *leaves, leaves_span(&range),
                      piece->place->offset + leaves_start(&range));
        if (outcome != HAUL_READ)
            return outcome;
        if (!leaves_unpack(&range, *leaves, piece->data + done))
            return HAUL_FAILED;
    }
    return HAUL_READ;
}

static enum haul_outcome read_piece(const struct haul_piece *piece, bool may_wait, char **leaves)
{
    const struct batchfs_place *place = piece->place;
    enum haul_outcome outcome = place->kind == BATCHFS_PLACE_CACHE
                                    ? read_leaves(piece, may_wait, leaves)
                                    : read_file(piece->holding, may_wait, piece->data, piece->size,
                                                place->offset + piece->skip);
    if (outcome == HAUL_READ && place->checksum && piece->size == place->payload_size &&
        hash_bytes(piece->data, piece->size) != place->checksum)
        return HAUL_MISMATCHED;
    return outcome;
}

static void *work(void *context)
{
    struct crew *crew = context;
    AUTO(free) char *leaves = NULL;
    for (size_t i; (i = crew->next++) < crew->haul->count;) {
        struct haul_piece *piece = &crew->haul->pieces[i];
        if (piece->outcome == HAUL_UNREAD)
            piece->outcome = read_piece(piece, crew->may_wait, &leaves);
        if (piece->outcome == HAUL_UNREAD)
            crew->has_unread = true;
    }
    return NULL;
}

/* Returns how many started. Every signal is left to the host program's own threads. */
static size_t start_helpers(struct crew *crew, pthread_t *helpers, size_t wanted)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    size_t count = 0;
    while (count < wanted && pthread_create(&helpers[count], NULL, work, crew) == 0)
        count++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return count;
}

bool haul_read(struct haul *haul, unsigned threads, bool may_wait)
{
    uint64_t size = 0;
    for (size_t i = 0; i < haul->count; i++) {
        const struct haul_piece *piece = &haul->pieces[i];
        if (piece->outcome == HAUL_UNREAD && (may_wait || !piece->holding->always_waits))
            size += piece->size;
    }
    size_t shares = MIN(MIN(size / SMALLEST_SHARE, haul->count), threads);
    struct crew crew = {.haul = haul, .may_wait = may_wait};
    pthread_t helpers[MOST_HELPERS];
    /* The helpers use this stack, so the caller must outlive them. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    size_t count = shares > 1 ? start_helpers(&crew, helpers, MIN(shares - 1, MOST_HELPERS)) : 0;
    work(&crew);
    while (count > 0)
        pthread_join(helpers[--count], NULL);
    pthread_setcancelstate(cancel_state, NULL);
    return !crew.has_unread;
}
