/* The name of an epoch's directory: `seed=S,size=N` and the rest. */
#pragma once

#include "base/path.h"
#include "catalog/version_name.h"

enum {
    EPOCH_SOURCE_LIMIT = 64,
    EPOCH_ENDING_LIMIT = 64,
    EPOCH_NAME_LIMIT = PATH_LIMIT,
};

enum evenness {
    EVEN_NOT,
    EVEN_PAD,
    EVEN_DROP,
};

struct epoch_order {
    uint64_t seed;
    uint64_t size;
    uint64_t rank;
    uint64_t world;
    enum evenness even;
    uint64_t skip;
    uint64_t count;  /* of a mix, or 0 */
    uint64_t window; /* or 0, and then so are the next two */
    uint64_t block;
    uint64_t lanes;
};

/* `has=` and `unit=`. It has no padding and is zeroed first, so that two can be compared whole. */
struct sample_rules {
    bool files_stand_alone;
    uint8_t needed_count; /* how many files a sample must have */
    uint16_t ending_count;
    struct sample_ending {
        uint16_t start; /* in `text` */
        uint16_t size;
        uint16_t meets; /* which of the needs */
    } endings[EPOCH_ENDING_LIMIT];
    char text[EPOCH_NAME_LIMIT];
};

struct source_spec {
    struct slice directory; /* for epoch_spec_decode; empty for the root */
    uint64_t item_count;    /* with `items=`, in place of a directory */
    uint64_t weight;
};

/* It borrows from the name. */
struct epoch_spec {
    struct epoch_order order;
    struct sample_rules rules;
    struct version_name version;
    struct path from; /* empty for none */
    size_t source_count;
    struct source_spec sources[EPOCH_SOURCE_LIMIT];
};

/* Both fail with -EINVAL. */
int epoch_spec_parse(struct slice name, struct epoch_spec *parsed, struct error *error);
int epoch_spec_decode(struct slice text, struct path *decoded, struct error *error);
