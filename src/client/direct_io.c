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

#define BYTES_PER_THREAD MIB    /* pays for starting a thread */
#define SHARE_SIZE (256 * KIB)  /* what a thread takes at a time */
#define ADVICE_STEP (128 * KIB) /* the kernel ignores more than a device's read-ahead */
#define SCRATCH_SIZE (128 * KIB)
#define SCRATCH_STEP ((SCRATCH_SIZE / CHUNK_STORED_SIZE - 1) * CHUNK_CONTENT_SIZE)

enum {
    MOST_HELPERS = 3,
    FEWEST_MAPPED_PIECES = 4, /* pay for setting the SIGBUS handler */
    /* A file with fewer samples than this is read once and done with. */
    FEWEST_MAPPED_SAMPLES = 16,
};

/* What the threads of one call share. */
struct read_workers {
    struct direct_io *direct_io;
    bool may_wait;
    size_t pieces_per_share;
    atomic_bool copies_mapped;
    atomic_size_t next;
    atomic_bool has_unread;
};

/* The pieces that one thread has taken. */
struct work_share {
    struct direct_io_piece *first;
    struct direct_io_piece *past;
    struct mapped_copy copy;
    volatile bool is_copied; /* read after a bus error */
};

static struct chunk_range chunks_of(const struct batchfs_place *place, uint32_t skip, uint32_t size)
{
    return (struct chunk_range){place->proof, place->record_size, place->skipped + skip, size};
}

void direct_io_advise(const struct batchfs_place *place, const struct open_file *file)
{
    struct chunk_range range = chunks_of(place, 0, place->size);
    bool is_cached = place->kind == BATCHFS_PLACE_CACHE;
    uint64_t start = place->offset + (is_cached ? chunks_start(&range) : 0);
    uint64_t end = start + (is_cached ? chunks_span(&range) : place->size);
    for (; start < end; start += ADVICE_STEP)
        posix_fadvise(file->fd, (off_t)start, (off_t)MIN(end - start, ADVICE_STEP),
                      POSIX_FADV_WILLNEED);
}

static enum direct_io_outcome read_file(struct open_file *file, bool may_wait, char *data,
                                        size_t size, uint64_t offset)
{
    if (may_wait)
        return file_read_at(file->fd, data, size, offset) == (ssize_t)size ? DIRECT_IO_READ
                                                                           : DIRECT_IO_FAILED;
    if (file->lacks_nowait)
        return DIRECT_IO_UNREAD;
    ssize_t count = preadv2(file->fd, &(struct iovec){data, size}, 1, (off_t)offset, RWF_NOWAIT);
    if (count < 0 && errno != EAGAIN)
        file->lacks_nowait = true;
    return count == (ssize_t)size ? DIRECT_IO_READ : DIRECT_IO_UNREAD;
}

static enum direct_io_outcome read_cached(const struct direct_io_piece *piece, bool may_wait,
                                          char **scratch)
{
    if (!*scratch && !(*scratch = malloc(SCRATCH_SIZE)))
        return DIRECT_IO_FAILED;
    for (uint32_t done = 0; done < piece->size; done += SCRATCH_STEP) {
        struct chunk_range range = chunks_of(piece->place, piece->skip + done,
                                             (uint32_t)MIN(piece->size - done, SCRATCH_STEP));
        enum direct_io_outcome outcome =
            read_file(piece->file, may_wait, *scratch, chunks_span(&range),
                      piece->place->offset + chunks_start(&range));
        if (outcome != DIRECT_IO_READ)
            return outcome;
        if (!chunks_decode(&range, *scratch, piece->data + done))
            return DIRECT_IO_FAILED;
    }
    return DIRECT_IO_READ;
}

static enum direct_io_outcome read_piece(const struct direct_io_piece *piece, bool may_wait,
                                         char **scratch)
{
    const struct batchfs_place *place = piece->place;
    if (place->kind == BATCHFS_PLACE_CACHE)
        return read_cached(piece, may_wait, scratch);
    return read_file(piece->file, may_wait, piece->data, piece->size, place->offset + piece->skip);
}

static bool is_mismatched(const struct direct_io_piece *piece)
{
    const struct batchfs_place *place = piece->place;
    return place->checksum && piece->size == place->payload_size &&
           hash_bytes(piece->data, piece->size) != place->checksum;
}

static void copy_mapped(void *context)
{
    struct work_share *share = context;
    for (const struct direct_io_piece *piece = share->first; piece < share->past; piece++) {
        if (piece->mapped &&
            !mapped_copy_add(&share->copy, piece->mapped, piece->data, piece->size))
            return;
    }
    mapped_copy_flush(&share->copy);
    share->is_copied = true;
}

static void read_share(struct read_workers *workers, struct work_share *share, char **scratch)
{
    share->is_copied = false;
    if (workers->copies_mapped && (!sigbus_run_held(copy_mapped, share) || share->copy.has_waited))
        workers->copies_mapped = false;
    for (struct direct_io_piece *piece = share->first; piece < share->past; piece++) {
        if (piece->outcome != DIRECT_IO_UNREAD)
            continue;
        piece->outcome = piece->mapped && share->is_copied
                             ? DIRECT_IO_READ
                             : read_piece(piece, workers->may_wait, scratch);
        if (piece->outcome == DIRECT_IO_READ && is_mismatched(piece))
            piece->outcome = DIRECT_IO_FAILED;
        if (piece->outcome == DIRECT_IO_UNREAD)
            workers->has_unread = true;
    }
}

static void *work(void *context)
{
    struct read_workers *workers = context;
    struct direct_io *direct_io = workers->direct_io;
    AUTO(free) char *scratch = NULL;
    struct work_share share = {0};
    if (workers->copies_mapped)
        share.copy = mapped_copy_start();
    for (size_t i;
         (i = atomic_fetch_add(&workers->next, workers->pieces_per_share)) < direct_io->count;) {
        share.first = &direct_io->pieces[i];
        share.past = direct_io->pieces + MIN(i + workers->pieces_per_share, direct_io->count);
        read_share(workers, &share, &scratch);
    }
    return NULL;
}

/* Returns how many started. Every signal but a fault of their own is left to the host's threads. */
static size_t start_helpers(struct read_workers *workers, pthread_t *helpers, size_t wanted)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    if (workers->copies_mapped)
        sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    size_t count = 0;
    while (count < wanted && pthread_create(&helpers[count], NULL, work, workers) == 0)
        count++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return count;
}

/* Counts a read of `place`, and returns its bytes if the file is mapped, else NULL. */
static const char *map_place(struct open_file *file, const struct batchfs_place *place)
{
    if (place->kind != BATCHFS_PLACE_SOURCE ||
        place->payload_size > file->size / FEWEST_MAPPED_SAMPLES ||
        !range_fits(place->offset, place->size, file->size))
        return NULL;
    const char *mapping = fd_cache_mapping(file);
    return mapping ? mapping + place->offset : NULL;
}

/* Returns whether there is something to copy from mappings, and then the SIGBUS handler is held. */
static bool find_mappings(struct direct_io *direct_io)
{
    uint64_t size = 0;
    size_t count = 0;
    for (struct direct_io_piece *piece = direct_io->pieces;
         piece < direct_io->pieces + direct_io->count; piece++) {
        const char *mapped = map_place(piece->file, piece->place);
        piece->mapped = mapped ? mapped + piece->skip : NULL;
        size += mapped ? piece->size : 0;
        count += mapped != NULL;
    }
    /* A fault that is blocked kills. */
    sigset_t blocked;
    if ((count < FEWEST_MAPPED_PIECES && size < SHARE_SIZE) ||
        pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0 || sigismember(&blocked, SIGBUS))
        return false;
    LOCKED(process_mutex());
    return sigbus_hold();
}

bool direct_io_read(struct direct_io *direct_io, unsigned threads, enum direct_io_mode mode)
{
    bool holds_sigbus = mode == READ_MMAP && find_mappings(direct_io);
    struct read_workers workers = {
        .direct_io = direct_io, .may_wait = mode == READ_BLOCKING, .copies_mapped = holds_sigbus};
    uint64_t size = 0;
    for (size_t i = 0; i < direct_io->count; i++) {
        const struct direct_io_piece *piece = &direct_io->pieces[i];
        if (piece->outcome == DIRECT_IO_UNREAD &&
            (workers.may_wait || holds_sigbus || !piece->file->lacks_nowait))
            size += piece->size;
    }
    workers.pieces_per_share = MAX(direct_io->count / (size / SHARE_SIZE + 1), 1);
    size_t wanted = MIN(MIN(size / BYTES_PER_THREAD, direct_io->count), threads);
    pthread_t helpers[MOST_HELPERS];
    /* The helpers use this stack, so the caller must outlive them. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    size_t count = wanted > 1 ? start_helpers(&workers, helpers, MIN(wanted - 1, MOST_HELPERS)) : 0;
    work(&workers);
    while (count > 0)
        pthread_join(helpers[--count], NULL);
    if (holds_sigbus) {
        LOCKED(process_mutex());
        sigbus_release();
    }
    pthread_setcancelstate(cancel_state, NULL);
    return !workers.has_unread;
}
