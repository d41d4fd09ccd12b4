#include "batch/stream_encoder.h"

#include "base/out_range.h"
#include "batch/zip_writer.h"

#define TAR_CHUNK_SIZE (256 * KIB)
/* What it keeps of a read of 1 MiB, and a compressor. */
#define BUFFER_BYTES (4 * MIB)

struct stream_encoder {
    const struct plan *plan;
    struct plan_readahead *readahead;
    struct charge charge;
    struct buffer kept;
    uint64_t kept_offset;
    bool ended;

    struct zip_writer zip;
    struct encoder *compressor;
    uint64_t tar_offset;
};

int stream_encoder_create(const struct plan *plan, struct plan_readahead *readahead,
                          struct stream_encoder **encoder)
{
    AUTO(free) struct stream_encoder *created = malloc(sizeof(*created));
    if (!created)
        return -ENOMEM;
    *created = (struct stream_encoder){.plan = plan,
                                       .readahead = readahead,
                                       .zip.readahead = readahead,
                                       .charge.account = plan->charge.account};
    TRY(charge_set(&created->charge, BUFFER_BYTES + plan->count * sizeof(uint32_t)));
    *encoder = TAKE(created);
    return 0;
}

static void start_again(struct stream_encoder *encoder)
{
    buffer_release(&encoder->kept);
    zip_writer_release(&encoder->zip);
    encoder_free(encoder->compressor);
    *encoder = (struct stream_encoder){.plan = encoder->plan,
                                       .readahead = encoder->readahead,
                                       .zip.readahead = encoder->readahead,
                                       .charge = encoder->charge};
}

void stream_encoder_free(struct stream_encoder *encoder)
{
    if (!encoder)
        return;
    start_again(encoder);
    charge_set(&encoder->charge, 0);
    free(encoder);
}

static int compress_next(struct stream_encoder *encoder, struct buffer *chunk, struct error *error)
{
    const struct plan *plan = encoder->plan;
    AUTO(free) char *tar = malloc(TAR_CHUNK_SIZE);
    if (!tar || (!encoder->compressor && encoder_create(plan->codec, &encoder->compressor) < 0))
        return error_no_memory(error);
    ssize_t count =
        plan_read(plan, tar, TAR_CHUNK_SIZE, encoder->tar_offset, encoder->readahead, error);
    if (count < 0)
        return (int)count;
    encoder->tar_offset += (uint64_t)count;
    encoder->ended = encoder->tar_offset == plan->stream_size;
    int result = encoder_write(encoder->compressor, (struct slice){tar, (size_t)count},
                               encoder->ended, chunk);
    return result < 0 ? error_system(error, result, "compressing the stream") : 0;
}

static int add_next_chunk(struct stream_encoder *encoder, struct error *error)
{
    AUTO(buffer_release) struct buffer chunk = {0};
    TRY(encoder->plan->format == STREAM_ZIP
            ? zip_writer_next(&encoder->zip, encoder->plan, &chunk, &encoder->ended, error)
            : compress_next(encoder, &chunk, error));
    return buffer_append(&encoder->kept, chunk.data, chunk.size) < 0 ? error_no_memory(error) : 0;
}

static void drop_before(struct stream_encoder *encoder, uint64_t offset)
{
    struct buffer *kept = &encoder->kept;
    size_t count = MIN(offset - encoder->kept_offset, kept->size);
    /* Waiting until half is spent spares small reads from moving the rest each time. */
    if (count == 0 || count < kept->size / 2)
        return;
    kept->size -= count;
    memmove(kept->data, kept->data + count, kept->size);
    encoder->kept_offset += count;
}

ssize_t stream_encoder_read(struct stream_encoder *encoder, char *data, size_t size,
                            uint64_t offset, struct error *error)
{
    if (offset < encoder->kept_offset)
        start_again(encoder);
    drop_before(encoder, offset);
    while (encoder->kept_offset + encoder->kept.size < offset + size && !encoder->ended) {
        TRY(add_next_chunk(encoder, error));
        drop_before(encoder, offset);
    }
    return (ssize_t)out_range_read(buffer_slice(&encoder->kept), data, size,
                                   offset - encoder->kept_offset);
}

uint64_t stream_encoder_progress(const struct stream_encoder *encoder)
{
    return encoder->plan->format == STREAM_ZIP ? encoder->zip.body_offset : encoder->tar_offset;
}
