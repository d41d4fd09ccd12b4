/* Threads take chunks in order, or for a bucket whole shards. Each reads all of a chunk's files
 * together, and writes the chunk at its offset. Whoever writes a shard's last chunk finishes it. */
#include "pack/writer.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/number.h"
#include "base/thread.h"
#include "dataset/readv.h"

enum {
    FEWEST_THREADS = 4,
    MOST_THREADS = 16,
    MOST_TRIES = 4,
};

struct writer {
    struct dataset *dataset;
    const struct layout *layout;
    const struct destination *destination;
    uint64_t *checksums;
    const struct block_table *blocks;
    _Atomic uint64_t *chunks_left; /* by shard; 0 for one that is there already */
    _Atomic uint64_t next_chunk;
    atomic_int failure;
    struct error *error; /* set by whoever sets `failure` */
};

/* One thread's work on one chunk. */
struct chunk_task {
    struct writer *writer;
    const struct chunk *chunk;
    const uint32_t *members;
    struct upload *upload;
    char *data; /* LAYOUT_CHUNK_BYTES */
    struct error *error;
};

static int write_out(const struct chunk_task *task, size_t size, uint64_t offset)
{
    return task->upload->write(task->upload, (struct slice){task->data, size}, offset, task->error);
}

static int write_large_member(const struct chunk_task *task)
{
    struct dataset *dataset = task->writer->dataset;
    const struct index_node *file = index_node(dataset->index, task->members[0]);
    struct path name;
    struct tar_member member = layout_member(dataset->index, task->members[0], &name);
    size_t header_size = tar_header_size(&member);
    tar_header_write(&member, task->data);
    TRY(write_out(task, header_size, task->chunk->offset));

    static_assert(LAYOUT_CHUNK_BYTES % INDEX_BLOCK_BYTES == 0, "a hasher takes whole blocks");
    AUTO(file_hasher_release) struct file_hasher hasher = {0};
    if (file_hasher_start(&hasher, block_table_at(task->writer->blocks, task->members[0])) < 0)
        return error_no_memory(task->error);
    for (uint64_t done = 0; done < file->size; done += LAYOUT_CHUNK_BYTES) {
        ssize_t count =
            readv_file(dataset, file, task->data, LAYOUT_CHUNK_BYTES, done, task->error);
        if (count < 0)
            return (int)count;
        file_hasher_add(&hasher, task->data, (size_t)count);
        TRY(write_out(task, (size_t)count, task->chunk->offset + header_size + done));
    }
    task->writer->checksums[task->members[0]] = file_hasher_value(&hasher);
    return 0;
}

static int write_members(const struct chunk_task *task)
{
    const struct index *index = task->writer->dataset->index;
    uint32_t payloads[LAYOUT_CHUNK_BYTES / TAR_BLOCK];
    struct readv readv;
    readv_start(&readv, task->writer->dataset, task->error);
    size_t used = 0;
    for (size_t i = 0; i < task->chunk->count; i++) {
        struct path name;
        struct tar_member member = layout_member(index, task->members[i], &name);
        tar_header_write(&member, task->data + used);
        used += tar_header_size(&member);
        payloads[i] = (uint32_t)used;
        if (member.size > 0)
            TRY(readv_add(&readv, index_node(index, task->members[i]), 0, member.size,
                          task->data + used));
        memset(task->data + used + member.size, 0, round_up(member.size, TAR_BLOCK) - member.size);
        used += round_up(member.size, TAR_BLOCK);
    }
    TRY(readv_flush(&readv));
    for (size_t i = 0; i < task->chunk->count; i++) {
        const struct index_node *node = index_node(index, task->members[i]);
        if (S_ISREG(node->mode))
            task->writer->checksums[task->members[i]] =
                file_hash((struct slice){task->data + payloads[i], node->size},
                          block_table_at(task->writer->blocks, task->members[i]));
    }
    return write_out(task, used, task->chunk->offset);
}

/* The chunks are of one shard. The one shard of an empty tree has an empty chunk, and no `data`. */
static int write_chunks(struct writer *writer, const struct chunk *chunks, uint64_t count,
                        char *data, struct error *error)
{
    const struct destination *destination = writer->destination;
    struct shard_name name = shard_name(writer->layout, chunks[0].shard);
    const struct shard *shard = layout_shard(writer->layout, chunks[0].shard);
    AUTO(upload_free) struct upload *upload = NULL;
    TRY(destination->operations->open_shard(destination, name.text, shard, &upload, error));
    for (const struct chunk *chunk = chunks; data && chunk < chunks + count; chunk++) {
        struct chunk_task task = {
            .writer = writer,
            .chunk = chunk,
            .members = (const uint32_t *)writer->layout->members.data + chunk->first,
            .upload = upload,
            .data = data,
            .error = error,
        };
        if (writer->failure != 0)
            return 0;
        TRY(chunk->size > LAYOUT_CHUNK_BYTES ? write_large_member(&task) : write_members(&task));
    }
    return atomic_fetch_sub(&writer->chunks_left[chunks[0].shard], count) == count
               ? upload->finish(upload, error)
               : 0;
}

/* A bucket refuses a shard whose name is taken, if only by a request of ours whose answer was lost.
 */
static int write_with_retries(struct writer *writer, const struct chunk *chunks, uint64_t count,
                              char *data, struct error *error)
{
    int result = write_chunks(writer, chunks, count, data, error);
    for (int tries = 1; result == -EEXIST && writer->destination->bucket && tries < MOST_TRIES;
         tries++) {
        writer->chunks_left[chunks[0].shard] = count;
        result = write_chunks(writer, chunks, count, data, error);
    }
    return result;
}

/* Returns how many chunks this thread has taken, from `*first` on. */
static uint64_t take_chunks(struct writer *writer, uint64_t *first)
{
    const struct layout *layout = writer->layout;
    for (*first = writer->next_chunk; *first < layout->chunks.size / sizeof(struct chunk);) {
        const struct chunk *chunk = (const struct chunk *)layout->chunks.data + *first;
        uint64_t count =
            writer->destination->bucket ? layout_shard(layout, chunk->shard)->chunk_count : 1;
        if (atomic_compare_exchange_weak(&writer->next_chunk, first, *first + count))
            return count;
    }
    return 0;
}

static void *work(void *context)
{
    struct writer *writer = context;
    const struct chunk *chunks = (const struct chunk *)writer->layout->chunks.data;
    uint64_t count = writer->layout->chunks.size / sizeof(*chunks);
    struct error error;
    char *data = thread_scratch(LAYOUT_CHUNK_BYTES);
    int result = data ? 0 : error_no_memory(&error);
    for (uint64_t i, taken;
         result == 0 && writer->failure == 0 && (taken = take_chunks(writer, &i)) > 0;) {
        log_progress("packing: %" PRIu64 "%%, shard %" PRIu64 " of %" PRIu64, 100 * i / count,
                     chunks[i].shard + 1, layout_shard_count(writer->layout));
        if (writer->chunks_left[chunks[i].shard] > 0)
            result = write_with_retries(writer, &chunks[i], taken, data, &error);
    }
    if (result < 0 && atomic_compare_exchange_strong(&writer->failure, &(int){0}, result))
        *writer->error = error;
    return NULL;
}

static bool is_finished(const struct writer *writer, uint64_t shard)
{
    struct shard_name name = shard_name(writer->layout, shard);
    return writer->destination->operations->has_shard(writer->destination, name.text,
                                                      layout_shard(writer->layout, shard)->size);
}

int writer_run(struct dataset *dataset, const struct layout *layout,
               const struct destination *destination, uint64_t *checksums,
               const struct block_table *blocks, struct error *error)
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
        .blocks = blocks,
        .chunks_left = chunks_left,
        .error = error,
    };
    for (uint64_t shard = 0; shard < layout_shard_count(layout); shard++)
        chunks_left[shard] =
            is_finished(&writer, shard) ? 0 : MAX(layout_shard(layout, shard)->chunk_count, 1);
    if (layout->chunks.size == 0)
        return chunks_left[0] > 0 ? write_with_retries(&writer, &(struct chunk){0}, 1, NULL, error)
                                  : 0;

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
