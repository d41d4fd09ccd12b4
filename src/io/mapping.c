#include "io/mapping.h"

#include <sys/mman.h>

#include "base/memory_limit.h"
#include "base/number.h"

enum {
    READS_BEFORE_MAPPING = 8,
    SMALLEST_MAPPED_FILE = 64 * 1024,
};

int64_t mapping_budget(int64_t most)
{
    return MIN(most, (int64_t)memory_limit());
}

const char *mapping_use(struct mapping *mapping, int fd, uint64_t size, _Atomic int64_t *budget)
{
    const char *data = atomic_load_explicit(&mapping->data, memory_order_acquire);
    if (data || size < SMALLEST_MAPPED_FILE ||
        atomic_fetch_add(&mapping->reads, 1) != READS_BEFORE_MAPPING)
        return data;

    void *created = MAP_FAILED;
    if (atomic_fetch_sub(budget, (int64_t)size) >= (int64_t)size)
        created = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (created == MAP_FAILED) {
        *budget += (int64_t)size;
        return NULL;
    }
    /* A fault on a cold page must not drag its neighbourhood in. */
    madvise(created, size, MADV_RANDOM);
    atomic_store_explicit(&mapping->data, created, memory_order_release);
    return created;
}

void mapping_end(struct mapping *mapping, uint64_t size, _Atomic int64_t *budget)
{
    const char *data = atomic_exchange(&mapping->data, NULL);
    if (!data)
        return;
    munmap((void *)data, size);
    *budget += (int64_t)size;
}
