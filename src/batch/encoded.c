#include "batch/encoded.h"

#include "base/window.h"
#include "batch/zip_writer.h"

#define TAR_PIECE (256 * KIB)

struct encoded {
    const struct plan *plan;
    struct buffer piece;
    uint64_t piece_offset;
    bool ended;

    struct zip_writer zip;
    struct encoder *encoder;
    uint64_t tar_offset;
    _Atomic uint64_t fetched_until;
};

int encoded_create(const struct plan *plan, struct encoded **encoded)
{
    *encoded = calloc(1, sizeof(**encoded));
    if (!*encoded)
        return -ENOMEM;
    (*encoded)->plan = plan;
    return 0;
}

static void start_again(struct encoded *encoded)
{
    buffer_release(&encoded->piece);
    zip_writer_release(&encoded->zip);
    encoder_free(encoded->encoder);
    *encoded = (struct encoded){.plan = encoded->plan};
}

void encoded_free(struct encoded *encoded)
{
    if (encoded)
        start_again(encoded);
    free(encoded);
}

static int compress_next(struct encoded *encoded, struct error *error)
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
    int result = encoder_write(encoded->encoder, (struct text){tar, (size_t)count}, encoded->ended,
                               &encoded->piece);
    return result < 0 ? error_system(error, result, "compressing the stream") : 0;
}

static int make_next_piece(struct encoded *encoded, struct error *error)
{
    encoded->piece_offset += encoded->piece.size;
    encoded->piece.size = 0;
    if (encoded->plan->format != STREAM_ZIP)
        return compress_next(encoded, error);
    return zip_writer_next(&encoded->zip, encoded->plan, &encoded->piece, &encoded->ended, error);
}

ssize_t encoded_read(struct encoded *encoded, char *data, size_t size, uint64_t offset,
                     struct error *error)
{
    if (offset < encoded->piece_offset)
        start_again(encoded);
    struct window window = {data, offset, offset + size};
    for (;;) {
        window_put(&window, encoded->piece_offset, encoded->piece.data, encoded->piece.size);
        uint64_t end = encoded->piece_offset + encoded->piece.size;
        if (end >= window.end || encoded->ended)
            return (ssize_t)window_overlap(&window, 0, end).size;
        TRY(make_next_piece(encoded, error));
    }
}
