#include "client/direct_io.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/uio.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/lock.h"
#include "base/number.h"
#include "cache/chunk_checksum.h"
#include "client/process.h"
#include "io/mapped_copy.h"
#include "io/sigbus.h"

#define SMALLEST_SHARE MIB      /* pays for starting a thread */
#define LOT_SIZE (256 * KIB)    /* what a thread takes at a time */
#define ADVICE_STEP (128 * KIB) /* the kernel ignores more than a device's read-ahead */
#define LEAVES_SIZE (128 * KIB)
#define LEAVES_STEP ((LEAVES_SIZE / LEAF_SIZE - 1) * LEAF_CONTENT)

enum {
    MOST_HELPERS = 3,
    FEWEST_MAPPED_PIECES = 4, /* pay for the guard */
};

struct crew {
    struct haul *haul;
    bool may_wait;
    size_t lot_count; /* of pieces */
    atomic_bool copies_mapped;
    atomic_size_t next;
    atomic_bool has_unread;
};

/* The pieces that one thread has taken. */
struct lot {
    struct haul_piece *first;
    struct haul_piece *past;
    struct mapped_copy copy;
    volatile bool is_copied; /* read after a bus error */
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
    if (place->kind == BATCHFS_PLACE_CACHE)
        return read_leaves(piece, may_wait, leaves);
    return read_file(piece->holding, may_wait, piece->data, piece->size,
                     place->offset + piece->skip);
}

static bool is_mismatched(const struct haul_piece *piece)
{
    const struct batchfs_place *place = piece->place;
    return place->checksum && piece->size == place->payload_size &&
           hash_bytes(piece->data, piece->size) != place->checksum;
}

static void copy_mapped(void *context)
{
    struct lot *lot = context;
    for (const struct haul_piece *piece = lot->first; piece < lot->past; piece++) {
        if (piece->mapped && !mapped_copy_add(&lot->copy, piece->mapped, piece->data, piece->size))
            return;
    }
    mapped_copy_flush(&lot->copy);
    lot->is_copied = true;
}

static void read_lot(struct crew *crew, struct lot *lot, char **leaves)
{
    lot->is_copied = false;
    if (crew->copies_mapped && (!guard_run_held(copy_mapped, lot) || lot->copy.has_waited))
        crew->copies_mapped = false;
    for (struct haul_piece *piece = lot->first; piece < lot->past; piece++) {
        if (piece->outcome != HAUL_UNREAD)
            continue;
        piece->outcome =
            piece->mapped && lot->is_copied ? HAUL_READ : read_piece(piece, crew->may_wait, leaves);
        if (piece->outcome == HAUL_READ && is_mismatched(piece))
            piece->outcome = HAUL_FAILED;
        if (piece->outcome == HAUL_UNREAD)
            crew->has_unread = true;
    }
}

static void *work(void *context)
{
    struct crew *crew = context;
    struct haul *haul = crew->haul;
    AUTO(free) char *leaves = NULL;
    struct lot lot = {0};
    if (crew->copies_mapped)
        lot.copy = mapped_copy_start();
    for (size_t i; (i = atomic_fetch_add(&crew->next, crew->lot_count)) < haul->count;) {
        lot.first = &haul->pieces[i];
        lot.past = haul->pieces + MIN(i + crew->lot_count, haul->count);
        read_lot(crew, &lot, &leaves);
    }
    return NULL;
}

/* Returns how many started. Every signal but a fault of their own is left to the host's threads. */
static size_t start_helpers(struct crew *crew, pthread_t *helpers, size_t wanted)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    if (crew->copies_mapped)
        sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    size_t count = 0;
    while (count < wanted && pthread_create(&helpers[count], NULL, work, crew) == 0)
        count++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return count;
}

/* Returns whether there is something to copy from mappings, and then the guard is held. */
static bool find_mappings(struct haul *haul)
{
    uint64_t size = 0;
    size_t count = 0;
    for (struct haul_piece *piece = haul->pieces; piece < haul->pieces + haul->count; piece++) {
        const char *mapped = holding_map(piece->holding, piece->place);
        piece->mapped = mapped ? mapped + piece->skip : NULL;
        size += mapped ? piece->size : 0;
        count += mapped != NULL;
    }
    /* A fault that is blocked kills. */
    sigset_t blocked;
    if ((count < FEWEST_MAPPED_PIECES && size < LOT_SIZE) ||
        pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0 || sigismember(&blocked, SIGBUS))
        return false;
    LOCKED(process_mutex());
    return guard_hold();
}

bool haul_read(struct haul *haul, unsigned threads, enum haul_pace pace)
{
    bool is_guarded = pace == HAUL_HOPEFUL && find_mappings(haul);
    struct crew crew = {
        .haul = haul, .may_wait = pace == HAUL_PATIENT, .copies_mapped = is_guarded};
    uint64_t size = 0;
    for (size_t i = 0; i < haul->count; i++) {
        const struct haul_piece *piece = &haul->pieces[i];
        if (piece->outcome == HAUL_UNREAD &&
            (crew.may_wait || is_guarded || !piece->holding->always_waits))
            size += piece->size;
    }
    crew.lot_count = MAX(haul->count / (size / LOT_SIZE + 1), 1);
    size_t shares = MIN(MIN(size / SMALLEST_SHARE, haul->count), threads);
    pthread_t helpers[MOST_HELPERS];
    /* The helpers use this stack, so the caller must outlive them. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    size_t count = shares > 1 ? start_helpers(&crew, helpers, MIN(shares - 1, MOST_HELPERS)) : 0;
    work(&crew);
    while (count > 0)
        pthread_join(helpers[--count], NULL);
    if (is_guarded) {
        LOCKED(process_mutex());
        guard_let_go();
    }
    pthread_setcancelstate(cancel_state, NULL);
    return !crew.has_unread;
}
