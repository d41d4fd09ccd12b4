#include "backend/page_cache_trial.h"

#include <sys/resource.h>

/* Times the memory. A trial reads as much as the memory. */
enum {
    SMALLEST_DATASET = 2,
    BETWEEN_TRIALS = 16,
};

static uint64_t disk_bytes(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (uint64_t)usage.ru_inblock * 512;
}

void page_cache_trial_start(struct page_cache_trial *trial, struct object_catalog catalog,
                            uint64_t memory)
{
    *trial = (struct page_cache_trial){.catalog = catalog,
                                       .memory = memory,
                                       .bytes_left = (int64_t)memory,
                                       .disk_bytes_before = disk_bytes()};
}

static bool is_too_large(const struct page_cache_trial *trial)
{
    uint64_t limit = SMALLEST_DATASET * trial->memory;
    uint64_t bytes = 0;
    for (uint32_t number = 0; number < trial->catalog.count && bytes <= limit; number++) {
        struct object object = trial->catalog.find(trial->catalog.context, number);
        bytes += object.is_file && !source_is_remote(object.source) ? object.size : 0;
    }
    return bytes > limit;
}

void page_cache_trial_note_read(struct page_cache_trial *trial, uint64_t bytes)
{
    int64_t left = atomic_fetch_sub(&trial->bytes_left, (int64_t)bytes);
    if (left <= 0 || left > (int64_t)bytes)
        return;
    uint64_t now = disk_bytes();
    uint64_t missed = now - atomic_exchange(&trial->disk_bytes_before, now);
    trial->has_failed =
        !trial->has_failed && missed >= trial->memory / 4 * 3 && is_too_large(trial);
    trial->bytes_left = (int64_t)trial->memory * (trial->has_failed ? BETWEEN_TRIALS : 1);
}
