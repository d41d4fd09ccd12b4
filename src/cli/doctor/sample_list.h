/* The samples that the tests read: a mount's files in a random order. Of a list that is too large
 * to hold, it takes chunks from all over. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct sample_list {
    struct buffer text;   /* each ends with NUL */
    struct buffer starts; /* of uint32_t */
    size_t count;
};

int sample_list_choose(const char *mountpoint, struct sample_list *names, struct error *error);
void sample_list_release(struct sample_list *names);

static inline const char *sample_list_at(const struct sample_list *names, size_t position)
{
    return names->text.data + ((const uint32_t *)names->starts.data)[position % names->count];
}
