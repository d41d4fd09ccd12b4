/* A file is mapped once it has been read often enough to pay for that, while a budget of bytes
 * lasts. Any number of threads may use one. A zeroed struct is ready. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct mapping {
    _Atomic(const char *) data;
    atomic_uint reads;
};

/* A budget of at most `most`: more than memory_limit cannot be resident, and page tables
 * cost 0.2% of what is mapped. */
int64_t mapping_budget(int64_t most);

/* Counts a read, and returns the whole file if it is mapped, else NULL. Touch it only under
 * sigbus_run. */
const char *mapping_use(struct mapping *mapping, int fd, uint64_t size, _Atomic int64_t *budget);

void mapping_end(struct mapping *mapping, uint64_t size, _Atomic int64_t *budget);
