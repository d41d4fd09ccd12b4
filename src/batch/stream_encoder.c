#include "batch/stream_encoder.h"

#include "base/out_range.h"
#include "batch/zip_writer.h"

#define TAR_PIECE (256 * KIB)
/* What it keeps of a read of 1 MiB, and a compressor. */
#define BUFFER_BYTES (4 * MIB)

struct stream_encoder {
    const struct plan *plan;
    struct charge charge;
    struct buffer kept;
    uint64_t kept_offset;
    bool ended;

    struct zip_writer zip;
    struct encoder *encoder;
    uint64_t tar_offset;
    _Atomic uint64_t fetched_until;
};

int stream_encoder_create(const struct plan *plan, struct stream_encoder **encoded)
{
    AUTO(free) struct stream_encoder *created = malloc(sizeof(*created));
    if (!created)
        return -ENOMEM;
    *created = (struct stream_encoder){.plan = plan, .charge.account = plan->charge.account};
    TRY(charge_set(&created->charge, BUFFER_BYTES + plan->count * sizeof(uint32_t)));
    *encoded = TAKE(created);
    return 0;
}

static void start_again(struct stream_encoder *encoded)
{
    buffer_release(&encoded->kept);
    zip_writer_release(&encoded->zip);
    encoder_free(encoded->encoder);
    *encoded = (struct stream_encoder){.plan = encoded->plan, .charge = encoded->charge};
}

void stream_encoder_free(struct stream_encoder *encoded)
{
    if (!encoded)
        return;
    start_again(encoded);
    charge_set(&encoded->charge, 0);
    free(encoded);
}

static int compress_next(struct stream_encoder *encoded, struct buffer *piece, struct error *error)
{
    const struct plan *plan = encoded->plan;
    AUTO(free) char *tar = malloc(TAR_PIECE);
    if (!tar || (!encoded->encoder && encoder_create(plan->codec, &encoded->encoder) < 0))
        return error_no_memory(error);
    ssize_t count =
        plan_read(plan, tar, TAR_PIECE, encoded->tar_offset, &encoded->fetched_until, error);
    if (count < 0)
        return (int)count;
    encoded->tar_offset += (uint64_t)count;
    encoded->ended = encoded->tar_offset == plan->stream_size;
    int result =
        encoder_write(encoded->encoder, (struct slice){tar, (size_t)count}, encoded->ended, piece);
    return result < 0 ? error_system(error, result, "compressing the stream") : 0;
}

static int add_next_piece(struct stream_encoder *encoded, struct error *error)
{
    AUTO(buffer_release) struct buffer piece = {0};
    TRY(encoded->plan->format == STREAM_ZIP
            ? zip_writer_next(&encoded->zip, encoded->plan, &piece, &encoded->ended, error)
            : compress_next(encoded, &piece, error));
    return buffer_append(&encoded->kept, piece.data, piece.size) < 0 ? error_no_memory(error) : 0;
}

static void drop_before(struct stream_encoder *encoded, uint64_t offset)
{
    struct buffer *kept = &encoded->kept;
    size_t count = MIN(offset - encoded->kept_offset, kept->size);
    /* Waiting until half is spent spares small reads from moving the rest each time. */
    if (count == 0 || count < kept->size / 2)
        return;
    kept->size -= count;
    memmove(kept->data, kept->data + count, kept->size);
    encoded->kept_offset += count;
}

ssize_t stream_encoder_read(struct stream_encoder *encoded, char *data, size_t size,
                            uint64_t offset, struct error *error)
{
    if (offset < encoded->kept_offset)
        start_again(encoded);
    drop_before(encoded, offset);
    while (encoded->kept_offset + encoded->kept.size < offset + size && !encoded->ended) {
        TRY(add_next_piece(encoded, error));
        drop_before(encoded, offset);
    }
    return (ssize_t)out_range_read(buffer_slice(&encoded->kept), data, size,
                                   offset - encoded->kept_offset);
}

uint64_t stream_encoder_progress(const struct stream_encoder *encoded)
{
    return encoded->plan->format == STREAM_ZIP ? encoded->zip.body_offset : encoded->tar_offset;
}
