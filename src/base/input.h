/* One object, or what it expands to, read piece by piece. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct input {
    /* Returns the count read, short only at the end. Only a file can be read backwards. */
    ssize_t (*read_at)(struct input *input, void *data, size_t size, uint64_t offset,
                       struct error *error);
    /* Known at the latest once a read has come back short. */
    uint64_t size;
};
