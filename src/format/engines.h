/* Each library's decompressor, in one shape. */
#pragma once

#include "format/codec.h"

/* zlib's largest window, and its way of asking for gzip's framing. */
#define GZIP_WINDOW (MAX_WBITS + 16)

/* A step advances both sides. Neither holds more than 1 GiB. */
struct flow {
    const char *in;
    size_t in_size;
    char *out;
    size_t out_size;
};

enum step {
    STEP_MORE,
    STEP_END_OF_FRAME,
    STEP_DAMAGED,
    STEP_TOO_LARGE, /* the frame needs more memory than it may have */
};

/* A state lasts for one frame. */
struct engine {
    const char *name;
    void *(*start)(void);
    enum step (*step)(void *state, struct flow *flow);
    void (*end)(void *state);
};

extern const struct engine engines[CODEC_COUNT];
