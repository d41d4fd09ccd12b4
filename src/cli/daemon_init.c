#include "cli/daemon_init.h"

#include <malloc.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/number.h"
#include "base/timer.h"
#include "catalog/versions.h"

enum {
    SHORTEST_REST_SECONDS = 10,
    LONGEST_REST_SECONDS = 300,
};

/* By itself the allocator gives back only the top of an arena. Workers take turns at the arenas,
 * so the holes below would grow for hours. A trim that took N ms is followed by N s of rest. */
static int64_t trim_heap(void *unused)
{
    (void)unused;
    int64_t began_ms = clock_ms();
    if (timer_may_block() == 0)
        malloc_trim(0);
    int64_t took_ms = clock_ms() - began_ms;
    return 1000 * MIN(MAX(took_ms, SHORTEST_REST_SECONDS), LONGEST_REST_SECONDS);
}

/* A published index covers one SOURCE and one archives=, so one shard of a pack does not have it.
 */
static void warn_of_unused_checksums(const struct dataset *dataset)
{
    const struct source *source = dataset->submounts[0].source;
    AUTO(free) char *published = file_join(source->root, RESERVED_NAME);
    if (dataset->source_set->submount_count == 1 && !dataset->version.is_published &&
        !index_has_checksums(dataset->index) && published && access(published, F_OK) == 0)
        log_line("%s: the index that is published there is for another SOURCE or archives=, so "
                 "samples are not checked against it",
                 source->root);
}

int daemon_open_dataset(struct source_set *source_set, struct dataset **dataset,
                        struct error *error)
{
    struct version version;
    TRY(versions_open(source_set, true, &version, error));
    TRY(dataset_create(source_set, 0, version, DATASET_SERVE, dataset, error));
    warn_of_unused_checksums(*dataset);

    /* A fixed threshold, so that the memory of a large batch goes back to the system with it. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    mallopt(M_TRIM_THRESHOLD, 2 * MIB);
    malloc_trim(0);
    static struct timer trimmer;
    timer_start(&trimmer, 1000L * SHORTEST_REST_SECONDS, trim_heap, NULL);
    return 0;
}
