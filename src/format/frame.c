#include <errno.h>
#include <zstd.h>

#include "format/codec.h"

enum {
    LEVEL = 6,
    /* A block's header and tables, for each piece. */
    PIECE_ALLOWANCE = 64,
};

DEFINE_CLEANUP(ZSTD_CCtx, ZSTD_freeCCtx)

int codec_compress_frame(const struct slice *pieces, size_t count, struct buffer *frame)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].size;
    ZSTD_outBuffer output = {.size = ZSTD_compressBound(size) + count * PIECE_ALLOWANCE};
    AUTO(ZSTD_freeCCtx) ZSTD_CCtx *context = ZSTD_createCCtx();
    if (!context || !(output.dst = buffer_extend(frame, output.size)))
        return -ENOMEM;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, LEVEL);
    ZSTD_CCtx_setPledgedSrcSize(context, size);
    for (size_t i = 0; i < count; i++) {
        ZSTD_inBuffer input = {pieces[i].data, pieces[i].size, 0};
        if (ZSTD_compressStream2(context, &output, &input,
                                 i + 1 < count ? ZSTD_e_flush : ZSTD_e_end) != 0)
            return -ENOMEM;
    }
    frame->size -= output.size - output.pos;
    return 0;
}

int codec_expand_frame(struct slice frame, size_t limit, struct buffer *content)
{
    /* Its values for an unknown size and for an error are above any limit. */
    unsigned long long size = ZSTD_getFrameContentSize(frame.data, frame.size);
    if (size > limit)
        return -EBADMSG;
    char *added = buffer_extend(content, size);
    if (!added)
        return -ENOMEM;
    return ZSTD_decompress(added, size, frame.data, frame.size) == size ? 0 : -EBADMSG;
}
