/* The parts that are on their way from a store. Whoever needs one joins its download, so it is
 * asked for once, and it goes on if they stop waiting. Any thread may call these. */
#pragma once

#include "backend/source.h"
#include "base/hash.h"

struct part_download {
    struct request request; /* may be read once it is done */
    atomic_bool is_done;
    atomic_flag is_kept; /* for whoever stores it first */

    /* Private to part_downloads.c. */
    struct wide_hash hash;
    unsigned users;
    bool is_listed;
    LIST_ENTRY(part_download) link;
};

struct part_downloads {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    LIST_HEAD(, part_download) listed;
};

#define PART_DOWNLOADS_INITIALIZER                                                                 \
    {                                                                                              \
        .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER                    \
    }

/* Cancels those that are left. They must have no users. */
void part_downloads_release(struct part_downloads *downloads);

/* It takes `path`. NULL when memory runs out. */
struct part_download *part_downloads_join(struct part_downloads *downloads,
                                          const struct source *source, char *path,
                                          struct wide_hash hash);

/* Fails as cancel_cond_wait does, unless it is done. */
int part_downloads_wait(struct part_downloads *downloads, const struct part_download *download,
                        int64_t deadline_ms);

/* One whose outcome was taken is not joined again. */
void part_downloads_leave(struct part_downloads *downloads, struct part_download *download,
                          bool was_taken);
