#define ZLIB_CONST
#include "format/engines.h"

#include <bzlib.h>
#include <lz4frame.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

enum {
    LARGEST_WINDOW_LOG = 31, /* what `zstd --long` can ask for */
};

static void advance(struct flow *flow, size_t in_left, size_t out_left)
{
    flow->in += flow->in_size - in_left;
    flow->out += flow->out_size - out_left;
    flow->in_size = in_left;
    flow->out_size = out_left;
}

static void *zlib_start(int window)
{
    AUTO(free) z_stream *stream = calloc(1, sizeof(*stream));
    return stream && inflateInit2(stream, window) == Z_OK ? TAKE(stream) : NULL;
}

static void *gzip_start(void)
{
    return zlib_start(GZIP_WINDOW);
}

static void *deflate_start(void)
{
    return zlib_start(-MAX_WBITS);
}

static enum step zlib_step(void *state, struct flow *flow)
{
    z_stream *stream = state;
    stream->next_in = (const Bytef *)flow->in;
    stream->avail_in = (uInt)flow->in_size;
    stream->next_out = (Bytef *)flow->out;
    stream->avail_out = (uInt)flow->out_size;
    int result = inflate(stream, Z_NO_FLUSH);
    advance(flow, stream->avail_in, stream->avail_out);
    if (result == Z_OK || result == Z_BUF_ERROR)
        return STEP_MORE;
    if (result == Z_MEM_ERROR)
        return STEP_TOO_LARGE;
    return result == Z_STREAM_END ? STEP_END_OF_FRAME : STEP_DAMAGED;
}

static void zlib_end(void *state)
{
    inflateEnd(state);
    free(state);
}

static void *bzip2_start(void)
{
    AUTO(free) bz_stream *stream = calloc(1, sizeof(*stream));
    return stream && BZ2_bzDecompressInit(stream, 0, 0) == BZ_OK ? TAKE(stream) : NULL;
}

static enum step bzip2_step(void *state, struct flow *flow)
{
    bz_stream *stream = state;
    stream->next_in = (char *)flow->in;
    stream->avail_in = (unsigned)flow->in_size;
    stream->next_out = flow->out;
    stream->avail_out = (unsigned)flow->out_size;
    int result = BZ2_bzDecompress(stream);
    advance(flow, stream->avail_in, stream->avail_out);
    if (result == BZ_OK || result == BZ_STREAM_END)
        return result == BZ_OK ? STEP_MORE : STEP_END_OF_FRAME;
    return result == BZ_MEM_ERROR ? STEP_TOO_LARGE : STEP_DAMAGED;
}

static void bzip2_end(void *state)
{
    BZ2_bzDecompressEnd(state);
    free(state);
}

static void *xz_start(void)
{
    AUTO(free) lzma_stream *stream = calloc(1, sizeof(*stream));
    uint64_t limit = (uint64_t)1 << LARGEST_WINDOW_LOG;
    return stream && lzma_stream_decoder(stream, limit, 0) == LZMA_OK ? TAKE(stream) : NULL;
}

static enum step xz_step(void *state, struct flow *flow)
{
    lzma_stream *stream = state;
    stream->next_in = (const uint8_t *)flow->in;
    stream->avail_in = flow->in_size;
    stream->next_out = (uint8_t *)flow->out;
    stream->avail_out = flow->out_size;
    lzma_ret result = lzma_code(stream, LZMA_RUN);
    advance(flow, stream->avail_in, stream->avail_out);
    if (result == LZMA_MEM_ERROR || result == LZMA_MEMLIMIT_ERROR)
        return STEP_TOO_LARGE;
    if (result == LZMA_STREAM_END)
        return STEP_END_OF_FRAME;
    return result == LZMA_OK || result == LZMA_BUF_ERROR ? STEP_MORE : STEP_DAMAGED;
}

static void xz_end(void *state)
{
    lzma_end(state);
    free(state);
}

static void *zstd_start(void)
{
    ZSTD_DCtx *context = ZSTD_createDCtx();
    if (context)
        ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, LARGEST_WINDOW_LOG);
    return context;
}

static enum step zstd_step(void *state, struct flow *flow)
{
    ZSTD_inBuffer in = {flow->in, flow->in_size, 0};
    ZSTD_outBuffer out = {flow->out, flow->out_size, 0};
    size_t result = ZSTD_decompressStream(state, &out, &in);
    advance(flow, in.size - in.pos, out.size - out.pos);
    if (!ZSTD_isError(result))
        return result == 0 ? STEP_END_OF_FRAME : STEP_MORE;
    ZSTD_ErrorCode code = ZSTD_getErrorCode(result);
    return code == ZSTD_error_memory_allocation || code == ZSTD_error_frameParameter_windowTooLarge
               ? STEP_TOO_LARGE
               : STEP_DAMAGED;
}

static void zstd_end(void *state)
{
    ZSTD_freeDCtx(state);
}

static void *lz4_start(void)
{
    LZ4F_dctx *context = NULL;
    return LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION)) ? NULL : context;
}

static enum step lz4_step(void *state, struct flow *flow)
{
    size_t taken = flow->in_size;
    size_t made = flow->out_size;
    size_t result = LZ4F_decompress(state, flow->out, &made, flow->in, &taken, NULL);
    if (LZ4F_isError(result))
        return STEP_DAMAGED;
    advance(flow, flow->in_size - taken, flow->out_size - made);
    return result == 0 ? STEP_END_OF_FRAME : STEP_MORE;
}

static void lz4_end(void *state)
{
    LZ4F_freeDecompressionContext(state);
}

static void *stored_start(void)
{
    return malloc(1);
}

static enum step stored_step(void *state, struct flow *flow)
{
    (void)state;
    size_t size = flow->in_size < flow->out_size ? flow->in_size : flow->out_size;
    memcpy(flow->out, flow->in, size);
    advance(flow, flow->in_size - size, flow->out_size - size);
    return size > 0 ? STEP_MORE : STEP_END_OF_FRAME;
}

const struct engine engines[CODEC_COUNT] = {
    [CODEC_GZIP] = {"gzip", gzip_start, zlib_step, zlib_end},
    [CODEC_DEFLATE] = {"deflate", deflate_start, zlib_step, zlib_end},
    [CODEC_BZIP2] = {"bzip2", bzip2_start, bzip2_step, bzip2_end},
    [CODEC_XZ] = {"xz", xz_start, xz_step, xz_end},
    [CODEC_ZSTD] = {"zstd", zstd_start, zstd_step, zstd_end},
    [CODEC_LZ4] = {"lz4", lz4_start, lz4_step, lz4_end},
    [CODEC_STORED] = {"stored", stored_start, stored_step, free},
};

uint32_t codec_crc32(uint32_t crc, const void *data, size_t size)
{
    return size > 0 ? (uint32_t)crc32_z(crc, data, size) : crc;
}
