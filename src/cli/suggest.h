/* Finds what a misspelt word was meant to be. */
#pragma once

#include "base/slice.h"

/* Set `word`, and leave the rest zeroed. */
struct spelling {
    const char *word;
    struct text nearest; /* empty while no candidate is near enough */
    size_t distance;
};

void spelling_consider(struct spelling *spelling, struct text candidate);

struct spelling_hint {
    char text[64];
};

/* "; did you mean NEAREST?", or nothing. */
struct spelling_hint spelling_hint(const struct spelling *spelling);
