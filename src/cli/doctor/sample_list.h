/* The samples that the tests read: a mount's files in a random order. Of a list that is too large
 * to hold, it takes pieces from all over. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct names {
    struct buffer text;   /* each ends with NUL */
    struct buffer starts; /* of uint32_t */
    size_t count;
};

int names_choose(const char *mountpoint, struct names *names, struct error *error);
void names_release(struct names *names);

static inline const char *names_at(const struct names *names, size_t position)
{
    return names->text.data + ((const uint32_t *)names->starts.data)[position % names->count];
}
