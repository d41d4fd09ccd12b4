#include "client/direct_io.h"

#include <pthread.h>
#include <signal.h>

#include "base/hash.h"
#include "base/lock.h"
#include "cache/chunk_checksum.h"
#include "client/process.h"
#include "io/sigbus.h"

#define BYTES_PER_THREAD MIB   /* pays for starting a thread */
#define SHARE_SIZE (256 * KIB) /* what a thread takes at a time */
#define LARGEST_PIECE (2 * MIB)
#define SCRATCH_SIZE (128 * KIB)
#define SMALLEST_BYPASS MIB /* is too much to stay in a processor's own cache, with its source */

enum {
    MOST_HELPERS = 3,
    FEWEST_MAPPED_PIECES = 4, /* pay for setting the SIGBUS handler */
    /* A file with fewer samples than this is read once and done with. */
    FEWEST_MAPPED_SAMPLES = 16,
};

/* What the threads of one call share. */
struct read_workers {
    struct direct_io *direct_io;
    struct read_engine *engine;
    bool copies_mapped;
    bool bypasses_caches;
    size_t pieces_per_share;
    atomic_size_t next;
};

static bool is_record(const struct batchfs_place *place)
{
    return place->kind == BATCHFS_PLACE_CACHE;
}

uint32_t direct_io_largest_piece(const struct batchfs_place *place)
{
    return is_record(place) ? (SCRATCH_SIZE / CHUNK_STORED_SIZE - 1) * CHUNK_CONTENT_SIZE
                            : LARGEST_PIECE;
}

static struct chunk_range chunks_of(const struct direct_io_piece *piece)
{
    const struct batchfs_place *place = piece->place;
    return (struct chunk_range){place->proof, place->record_size, place->skipped + piece->skip,
                                piece->size};
}

struct file_read direct_io_stored(const struct direct_io_piece *piece)
{
    if (!is_record(piece->place))
        return (struct file_read){piece->file->fd, piece->size, piece->place->offset + piece->skip,
                                  piece->mapped,   piece->data, 0};
    struct chunk_range range = chunks_of(piece);
    return (struct file_read){.fd = piece->file->fd,
                              .size = chunks_span(&range),
                              .offset = piece->place->offset + chunks_start(&range)};
}

/* A record's chunks go to `*scratch`. If there is no memory for that, it has no destination. */
static struct file_read prepare(const struct direct_io_piece *piece, char **scratch)
{
    struct file_read read = direct_io_stored(piece);
    if (is_record(piece->place) && (*scratch || (*scratch = malloc(SCRATCH_SIZE))))
        read.destination = *scratch;
    return read;
}

static void conclude(struct direct_io_piece *piece, const struct file_read *read)
{
    const struct batchfs_place *place = piece->place;
    struct chunk_range range = chunks_of(piece);
    bool is_valid = read->destination && read->result == 0 &&
                    (!is_record(place) || chunks_decode(&range, read->destination, piece->data));
    if (is_valid && place->checksum && piece->size == place->payload_size)
        is_valid = hash_bytes(piece->data, piece->size) == place->checksum;
    piece->outcome = is_valid ? DIRECT_IO_READ : DIRECT_IO_FAILED;
}

void direct_io_read_blocking(struct direct_io *direct_io, struct direct_io_piece *piece)
{
    struct file_read read = prepare(piece, &direct_io->scratch);
    if (read.destination)
        file_read_blocking(&read);
    conclude(piece, &read);
}

/* A record ends a step, since they all have the one scratch. */
static void read_share(const struct read_workers *workers, struct direct_io_piece *pieces,
                       size_t count, char **scratch)
{
    struct file_read reads[FILE_READ_GROUP_LIMIT];
    for (size_t first = 0, past = 0; past < count; first = past) {
        do {
            reads[past] = prepare(&pieces[past], scratch);
            if (!reads[past].destination)
                return;
            if (!workers->copies_mapped)
                reads[past].mapped = NULL;
        } while (!is_record(pieces[past++].place) && past < count);
        size_t done = file_read_resident(workers->engine, reads + first, past - first,
                                         workers->bypasses_caches);
        for (size_t i = first; i < first + done; i++)
            conclude(&pieces[i], &reads[i]);
    }
}

static void read_shares(struct read_workers *workers, char **scratch)
{
    struct direct_io *direct_io = workers->direct_io;
    for (size_t i;
         (i = atomic_fetch_add(&workers->next, workers->pieces_per_share)) < direct_io->count;)
        read_share(workers, &direct_io->pieces[i],
                   MIN(workers->pieces_per_share, direct_io->count - i), scratch);
}

static void *work(void *workers)
{
    AUTO(free) char *scratch = NULL;
    read_shares(workers, &scratch);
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

void direct_io_read_resident(struct direct_io *direct_io, struct read_engine *engine,
                             unsigned threads, bool may_map)
{
    bool holds_sigbus = may_map && find_mappings(direct_io);
    uint64_t size = 0;
    bool has_checksums = false;
    for (size_t i = 0; i < direct_io->count; i++) {
        size += direct_io->pieces[i].size;
        has_checksums |= direct_io->pieces[i].place->checksum != 0;
    }
    struct read_workers workers = {
        .direct_io = direct_io,
        .engine = engine,
        .copies_mapped = holds_sigbus,
        .bypasses_caches = size >= SMALLEST_BYPASS && !has_checksums,
        .pieces_per_share = MAX(direct_io->count / (size / SHARE_SIZE + 1), 1),
    };
    size_t wanted = MIN(MIN(size / BYTES_PER_THREAD, direct_io->count), threads);
    pthread_t helpers[MOST_HELPERS];
    /* The helpers use this stack, so the caller must outlive them. */
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    size_t count = wanted > 1 ? start_helpers(&workers, helpers, MIN(wanted - 1, MOST_HELPERS)) : 0;
    read_shares(&workers, &direct_io->scratch);
    while (count > 0)
        pthread_join(helpers[--count], NULL);
    if (holds_sigbus) {
        LOCKED(process_mutex());
        sigbus_release();
    }
    pthread_setcancelstate(cancel_state, NULL);
}
