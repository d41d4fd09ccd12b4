/* Threads take chunks in order. Each reads all of its chunk's files together, and writes the chunk
 * at its place in a shard that has a temporary name. Whoever writes a shard's last chunk syncs and
 * renames it, so a shard with its final name is whole. */
#include "pack/writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/number.h"
#include "base/thread.h"
#include "dataset/gather.h"

enum {
    FEWEST_THREADS = 4,
    MOST_THREADS = 16,
    NAME_CAPACITY = 64,
};

struct writer {
    struct dataset *dataset;
    const struct layout *layout;
    const struct destination *destination;
    uint64_t *checksums;
    _Atomic uint64_t *chunks_left; /* by shard; 0 for one that is there already */
    _Atomic uint64_t next_chunk;
    atomic_int failure;
    struct error *error; /* set by whoever sets `failure` */
};

struct shard_names {
    char final[NAME_CAPACITY];
    char temporary[NAME_CAPACITY];
};

/* One thread's work on one chunk. */
struct job {
    struct writer *writer;
    const struct chunk *chunk;
    const uint32_t *members;
    struct shard_names names;
    int fd;
    char *data; /* LAYOUT_CHUNK_BYTES */
    struct error *error;
};

static struct shard_names names_of(const struct layout *layout, uint64_t shard)
{
    struct shard_names names;
    int digits = layout_digits(layout);
    snprintf(names.final, NAME_CAPACITY, SHARD_PREFIX "%0*" PRIu64 SHARD_SUFFIX, digits, shard);
    snprintf(names.temporary, NAME_CAPACITY, RESERVED_NAME "/" SHARD_PREFIX "%0*" PRIu64, digits,
             shard);
    return names;
}

static const struct shard *shard_at(const struct writer *writer, uint64_t shard)
{
    return (const struct shard *)writer->layout->shards.data + shard;
}

static int disk_failure(const struct job *job, int code)
{
    return code < 0 ? error_system(job->error, code, "%s/%s", job->writer->destination->path,
                                   job->names.final)
                    : 0;
}

/* Write-back starts at once, so that the disk works alongside the reads and the sync is short. */
static int write_out(const struct job *job, size_t size, uint64_t offset)
{
    TRY(disk_failure(job, file_write_at(job->fd, job->data, size, offset)));
    sync_file_range(job->fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
    return 0;
}

static int write_large_member(const struct job *job)
{
    struct dataset *dataset = job->writer->dataset;
    const struct index_node *file = index_node(dataset->index, job->members[0]);
    struct path name;
    struct tar_member member = layout_member(dataset->index, job->members[0], &name);
    size_t frame_size = tar_frame_size(&member);
    tar_frame_write(&member, job->data);
    TRY(write_out(job, frame_size, job->chunk->offset));

    AUTO(hash_stream_free) struct hash_stream *hash = hash_stream_create();
    if (!hash)
        return error_no_memory(job->error);
    for (uint64_t done = 0; done < file->size; done += LAYOUT_CHUNK_BYTES) {
        ssize_t count =
            dataset_read_file(dataset, file, job->data, LAYOUT_CHUNK_BYTES, done, job->error);
        if (count < 0)
            return (int)count;
        hash_stream_add(hash, job->data, (size_t)count);
        TRY(write_out(job, (size_t)count, job->chunk->offset + frame_size + done));
    }
    job->writer->checksums[job->members[0]] = hash_stream_value(hash);
    return 0;
}

static int write_members(const struct job *job)
{
    const struct index *index = job->writer->dataset->index;
    uint32_t payloads[LAYOUT_CHUNK_BYTES / TAR_BLOCK];
    struct gather gather;
    gather_start(&gather, job->writer->dataset, job->error);
    size_t used = 0;
    for (size_t i = 0; i < job->chunk->count; i++) {
        struct path name;
        struct tar_member member = layout_member(index, job->members[i], &name);
        tar_frame_write(&member, job->data + used);
        used += tar_frame_size(&member);
        payloads[i] = (uint32_t)used;
        if (member.size > 0)
            TRY(gather_add(&gather, index_node(index, job->members[i]), 0, member.size,
                           job->data + used));
        memset(job->data + used + member.size, 0, round_up(member.size, TAR_BLOCK) - member.size);
        used += round_up(member.size, TAR_BLOCK);
    }
    TRY(gather_flush(&gather));
    for (size_t i = 0; i < job->chunk->count; i++) {
        const struct index_node *node = index_node(index, job->members[i]);
        if (S_ISREG(node->mode))
            job->writer->checksums[job->members[i]] =
                hash_bytes(job->data + payloads[i], node->size);
    }
    return write_out(job, used, job->chunk->offset);
}

/* Setting the length supplies the last padding and the end marker, which are zeroes. */
static int finish_shard(const struct job *job)
{
    if (ftruncate(job->fd, (off_t)shard_at(job->writer, job->chunk->shard)->size) < 0)
        return disk_failure(job, -errno);
    return disk_failure(job, file_commit(job->fd, job->writer->destination->fd,
                                         job->names.temporary, job->names.final));
}

/* The one shard of an empty tree has an empty chunk, and no `data`. */
static int write_chunk(struct writer *writer, const struct chunk *chunk, char *data,
                       struct error *error)
{
    struct job job = {
        .writer = writer,
        .chunk = chunk,
        .names = names_of(writer->layout, chunk->shard),
        .data = data,
        .error = error,
    };
    AUTO(close)
    int fd =
        openat(writer->destination->fd, job.names.temporary, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return disk_failure(&job, -errno);
    job.fd = fd;
    if (data) {
        job.members = (const uint32_t *)writer->layout->order.data + chunk->first;
        TRY(chunk->size > LAYOUT_CHUNK_BYTES ? write_large_member(&job) : write_members(&job));
    }
    return --writer->chunks_left[chunk->shard] == 0 ? finish_shard(&job) : 0;
}

static void *work(void *context)
{
    struct writer *writer = context;
    const struct chunk *chunks = (const struct chunk *)writer->layout->chunks.data;
    uint64_t count = writer->layout->chunks.size / sizeof(*chunks);
    struct error error;
    char *data = thread_scratch(LAYOUT_CHUNK_BYTES);
    int result = data ? 0 : error_no_memory(&error);
    for (uint64_t i; result == 0 && writer->failure == 0 && (i = writer->next_chunk++) < count;) {
        log_progress("packing: %" PRIu64 "%%, shard %" PRIu64 " of %" PRIu64, 100 * i / count,
                     chunks[i].shard + 1, layout_shard_count(writer->layout));
        if (writer->chunks_left[chunks[i].shard] > 0)
            result = write_chunk(writer, &chunks[i], data, &error);
    }
    if (result < 0 && atomic_compare_exchange_strong(&writer->failure, &(int){0}, result))
        *writer->error = error;
    return NULL;
}

static bool is_finished(const struct writer *writer, uint64_t shard)
{
    struct shard_names names = names_of(writer->layout, shard);
    struct stat status;
    return fstatat(writer->destination->fd, names.final, &status, 0) == 0 &&
           (uint64_t)status.st_size == shard_at(writer, shard)->size;
}

int writer_run(struct dataset *dataset, const struct layout *layout,
               const struct destination *destination, uint64_t *checksums, struct error *error)
{
    AUTO(free)
    _Atomic uint64_t *chunks_left = calloc(layout_shard_count(layout), sizeof(*chunks_left));
    if (!chunks_left)
        return error_no_memory(error);
    struct writer writer = {
        .dataset = dataset,
        .layout = layout,
        .destination = destination,
        .checksums = checksums,
        .chunks_left = chunks_left,
        .error = error,
    };
    for (uint64_t shard = 0; shard < layout_shard_count(layout); shard++)
        chunks_left[shard] =
            is_finished(&writer, shard) ? 0 : MAX(shard_at(&writer, shard)->chunk_count, 1);
    if (layout->chunks.size == 0)
        return chunks_left[0] > 0 ? write_chunk(&writer, &(struct chunk){0}, NULL, error) : 0;

    pthread_t threads[MOST_THREADS];
    long wanted = MIN(MAX(sysconf(_SC_NPROCESSORS_ONLN), FEWEST_THREADS), MOST_THREADS);
    long started = 0;
    while (started < wanted && thread_start(&threads[started], work, &writer) == 0)
        started++;
    for (long i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    log_progress_end();
    return started > 0 ? writer.failure : error_set(error, -EAGAIN, "cannot start a thread");
}
