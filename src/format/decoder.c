#include <inttypes.h>

#include "base/number.h"
#include "format/engines.h"

#define INPUT_CHUNK (128 * KIB)
#define SKIP_CHUNK (32 * KIB)

struct decoder {
    struct input base; /* its size is how much has been expanded so far */
    enum codec codec;
    void *frame; /* NULL between frames */
    bool has_had_frame;
    bool ended;
    const char *fault;
    bool tracks_crc;
    uint32_t crc;

    struct input *compressed;
    uint64_t compressed_offset; /* of what follows `pending` */
    uint64_t compressed_end;
    struct slice pending;
    size_t capacity;
    char chunk[];
};

static int refill(struct decoder *decoder, struct error *error)
{
    size_t wanted = MIN(decoder->capacity, decoder->compressed_end - decoder->compressed_offset);
    if (decoder->pending.size > 0 || wanted == 0)
        return 0;
    ssize_t count = decoder->compressed->read_at(decoder->compressed, decoder->chunk, wanted,
                                                 decoder->compressed_offset, error);
    if (count < 0)
        return (int)count;
    decoder->pending = (struct slice){decoder->chunk, (size_t)count};
    decoder->compressed_offset += (uint64_t)count;
    return 0;
}

/* Zeroes between frames are padding, as tape blocking and xz leave. */
static int find_frame(struct decoder *decoder, struct error *error)
{
    while (decoder->has_had_frame) {
        TRY(refill(decoder, error));
        decoder->ended = decoder->pending.size == 0 || decoder->codec == CODEC_DEFLATE;
        if (decoder->ended)
            return 0;
        if (decoder->pending.data[0] != '\0')
            break;
        decoder->pending = slice_after(decoder->pending, 1);
    }
    decoder->has_had_frame = true;
    decoder->frame = engines[decoder->codec].start();
    return decoder->frame ? 0 : error_no_memory(error);
}

static int run_step(struct decoder *decoder, struct flow *flow, struct error *error)
{
    const struct engine *engine = &engines[decoder->codec];
    TRY(refill(decoder, error));
    flow->in = decoder->pending.data;
    flow->in_size = decoder->pending.size;
    size_t room = flow->out_size;
    enum step step = engine->step(decoder->frame, flow);
    bool moved = flow->out_size < room || flow->in_size < decoder->pending.size;
    decoder->pending = (struct slice){flow->in, flow->in_size};

    if (step == STEP_END_OF_FRAME)
        engine->end(TAKE(decoder->frame));
    else if (step == STEP_TOO_LARGE)
        decoder->fault = "needs more than 2 GiB of memory";
    else if (step == STEP_DAMAGED || !moved)
        decoder->fault = step == STEP_MORE && flow->in_size == 0 ? "is cut off" : "is damaged";
    return 0;
}

static ssize_t expand(struct decoder *decoder, char *data, size_t size, struct error *error)
{
    struct flow flow = {.out = data, .out_size = size};
    int result = 0;
    while (flow.out_size > 0 && result == 0 && !decoder->ended && !decoder->fault)
        result = decoder->frame ? run_step(decoder, &flow, error) : find_frame(decoder, error);

    size_t count = size - flow.out_size;
    if (decoder->tracks_crc)
        decoder->crc = codec_crc32(decoder->crc, data, count);
    decoder->base.size += count;
    if (decoder->fault)
        return error_set(error, -EBADMSG, "the %s data %s at byte %" PRIu64,
                         engines[decoder->codec].name, decoder->fault,
                         decoder->compressed_offset - decoder->pending.size);
    return result < 0 ? result : (ssize_t)count;
}

static ssize_t decoder_read_at(struct input *base, void *data, size_t size, uint64_t offset,
                               struct error *error)
{
    struct decoder *decoder = (struct decoder *)base;
    while (decoder->base.size < offset) {
        char skipped[SKIP_CHUNK];
        ssize_t count =
            expand(decoder, skipped, MIN(sizeof(skipped), offset - decoder->base.size), error);
        if (count <= 0)
            return count;
    }
    return expand(decoder, data, size, error);
}

int decoder_create(enum codec codec, struct input *compressed, uint64_t offset, uint64_t size,
                   struct decoder **decoder, struct error *error)
{
    size_t capacity = MIN(size, INPUT_CHUNK);
    *decoder = malloc(sizeof(**decoder) + capacity);
    if (!*decoder)
        return error_no_memory(error);
    **decoder = (struct decoder){
        .base.read_at = decoder_read_at,
        .codec = codec,
        .compressed = compressed,
        .compressed_offset = offset,
        .compressed_end = offset + size,
        .pending = slice_of(""),
        .capacity = capacity,
    };
    return 0;
}

void decoder_free(struct decoder *decoder)
{
    if (decoder && decoder->frame)
        engines[decoder->codec].end(decoder->frame);
    free(decoder);
}

struct input *decoder_input(struct decoder *decoder)
{
    return &decoder->base;
}

uint64_t decoder_position(const struct decoder *decoder)
{
    return decoder->base.size;
}

void decoder_track_crc(struct decoder *decoder)
{
    decoder->tracks_crc = true;
}

uint32_t decoder_crc(const struct decoder *decoder)
{
    return decoder->crc;
}
