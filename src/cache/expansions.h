/* Packed objects, expanded once and kept on disk. They lie in one file with no name, so they cost
 * one descriptor, and neither outlive the process nor meet another's. The one that has been idle
 * longest makes room. Any thread may call these. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct expansions;
struct expansion;

enum {
    EXPANSIONS_HALF_OF_FREE_SPACE = -1
};

/* Nothing touches `directory` until it is needed. NULL makes a cache that holds nothing. */
int expansions_create(const char *directory, int64_t capacity, struct expansions **expansions);
void expansions_free(struct expansions *expansions);

/* Pins the expansion if it is ready, and otherwise returns NULL. */
struct expansion *expansions_find(struct expansions *expansions, uint64_t key);

struct expansion_filler {
    /* Gives the content in order. */
    int (*read)(void *context, char *data, size_t size, uint64_t offset, struct error *error);
    void *context;
};

/* Pins the expansion, making it first unless another thread is. Leaves NULL when there is no room
 * for it, which is no failure. */
int expansions_fill(struct expansions *expansions, uint64_t key, uint64_t size,
                    struct expansion_filler filler, struct expansion **expansion,
                    struct error *error);

void expansions_unpin(struct expansions *expansions, struct expansion *expansion);

/* Where a pinned expansion lies. */
int expansions_fd(const struct expansions *expansions);
uint64_t expansion_offset(const struct expansion *expansion);
