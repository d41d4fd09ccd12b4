/* The name of an epoch's directory: `seed=S,size=N` and the rest. */
#pragma once

#include "base/error.h"
#include "base/path.h"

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
};

struct epoch_spec {
    struct epoch_order order;
    struct path directory; /* empty for the root */
    struct path from;      /* empty for none */
};

/* Fails with -EINVAL. */
int epoch_spec_parse(struct slice name, struct epoch_spec *parsed, struct error *error);
