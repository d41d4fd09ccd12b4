/* Decides when a local dataset is read past the page cache: when it is much larger than memory, and
 * the page cache has been tried and has served little. What is read may be a part that fits, or may
 * come to be, so the trial is repeated now and then. Any thread may call these. */
#pragma once

#include <stdatomic.h>

#include "backend/reader.h"

struct page_cache_trial {
    atomic_bool has_failed;

    /* Private to page_cache_trial.c. */
    struct object_catalog catalog;
    uint64_t memory;
    _Atomic int64_t bytes_left; /* of this trial, or until the next */
    _Atomic uint64_t disk_bytes_before;
};

/* `memory` is as much as the page cache could hold. */
void page_cache_trial_start(struct page_cache_trial *trial, struct object_catalog catalog,
                            uint64_t memory);

void page_cache_trial_note_read(struct page_cache_trial *trial, uint64_t bytes);
