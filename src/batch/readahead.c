/* A run is a file that is being read from one place onwards. A scan is a thread that goes through
 * files in the order of their nodes, which is the order of a listing and of a sorted walk. When two
 * meet in a table, the older is forgotten and starts small again. */
#include "batch/readahead.h"

#include "base/lock.h"
#include "base/number.h"
#include "dataset/readv.h"
#include "io/sequential.h"

#define SMALL_FILE (256 * KIB)
#define LARGEST_HINT MIB

enum {
    RUN_SETS = 256,
    RUN_WAYS = 4,
    SCAN_SLOTS = 251,
    LONGEST_STRIDE = 8,
    STEPS_TO_PROVE = 3,
    FIRST_WINDOW = 4,
    AHEAD_NODES = 256,
};

struct file_run {
    uint32_t node; /* the root is no file, so 0 is free */
    struct sequential_run run;
};

struct tree_scan {
    pid_t thread;
    uint32_t node;
    uint32_t steps;
    uint32_t hinted_from;
    uint32_t hinted_until;
};

struct readahead {
    struct dataset *dataset;
    pthread_mutex_t mutex;
    struct file_run runs[RUN_SETS][RUN_WAYS]; /* the latest first */
    struct tree_scan scans[SCAN_SLOTS];
};

int readahead_create(struct dataset *dataset, struct readahead **readahead)
{
    *readahead = calloc(1, sizeof(**readahead));
    if (!*readahead)
        return -ENOMEM;
    (*readahead)->dataset = dataset;
    pthread_mutex_init(&(*readahead)->mutex, NULL);
    return 0;
}

void readahead_free(struct readahead *readahead)
{
    free(readahead);
}

static bool continues(const struct file_run *file, const struct tree_read *read)
{
    return file->node == read->node && sequential_continues(&file->run, read->offset, read->size);
}

/* Returns how far to read ahead. */
static uint32_t follow_run(struct readahead *readahead, const struct tree_read *read)
{
    LOCKED(&readahead->mutex);
    struct file_run *set = readahead->runs[read->node % RUN_SETS];
    size_t way = 0;
    while (way < RUN_WAYS - 1 && !continues(&set[way], read))
        way++;
    struct file_run found =
        continues(&set[way], read) ? set[way] : (struct file_run){.node = read->node};
    memmove(set + 1, set, way * sizeof(*set));
    set[0] = found;
    return (uint32_t)sequential_follow(&set[0].run, read->offset, read->size, read->size,
                                       reader_most_ahead(readahead->dataset->reader));
}

static struct read_hint read_hint_of(struct readahead *readahead, const struct index_node *file,
                                     const struct tree_read *read)
{
    if (file->size <= SMALL_FILE)
        return (struct read_hint){.end = file->size};
    uint32_t ahead = follow_run(readahead, read);
    if (ahead == 0 && read->offset > 0)
        return (struct read_hint){.start = read->offset, .end = read->offset + read->size};
    return (struct read_hint){.end = file->size, .ahead = ahead};
}

static size_t hint_size(const struct index_node *node)
{
    return S_ISREG(node->mode) ? MIN(node->size, LARGEST_HINT) : 0;
}

/* The window grows with the scan, and is topped up once half of it is used. */
static uint32_t top_up(const struct dataset *dataset, const struct tree_scan *scan)
{
    uint64_t readahead_factor = dataset->reader->readahead_factor;
    uint64_t window = MIN((uint64_t)scan->steps * FIRST_WINDOW / 2, readahead_factor * AHEAD_NODES);
    uint64_t limit = MIN(scan->node + 1 + window, index_node_count(dataset->index));
    uint32_t end = scan->node + 1;
    for (uint64_t bytes = 0; end < limit && index_has_node(dataset->index, end) &&
                             bytes < reader_most_ahead(dataset->reader);
         end++)
        bytes += hint_size(index_node(dataset->index, end));
    return end;
}

struct hints {
    uint32_t first;
    uint32_t end;
};

static struct hints follow_scan(struct readahead *readahead, const struct tree_read *read)
{
    struct reader *reader = readahead->dataset->reader;
    LOCKED(&readahead->mutex);
    struct tree_scan *scan = &readahead->scans[(uint32_t)read->thread % SCAN_SLOTS];
    if (scan->thread != read->thread || read->node - scan->node > LONGEST_STRIDE)
        *scan = (struct tree_scan){.thread = read->thread, .node = read->node};
    if (scan->node == read->node)
        return (struct hints){0};
    scan->node = read->node;
    bool half_is_left =
        scan->node < scan->hinted_from + (scan->hinted_until - scan->hinted_from) / 2;
    if (++scan->steps < STEPS_TO_PROVE || half_is_left || !reader->operations->is_cold(reader))
        return (struct hints){0};
    struct hints hints = {MAX(scan->hinted_until, scan->node + 1),
                          top_up(readahead->dataset, scan)};
    scan->hinted_from = scan->node;
    scan->hinted_until = MAX(hints.first, hints.end);
    return hints;
}

ssize_t readahead_read(struct readahead *readahead, const struct tree_read *read,
                       struct error *error)
{
    const struct index *index = readahead->dataset->index;
    const struct index_node *file = index_node(index, read->node);
    if (read->offset >= file->size)
        return 0;
    struct tree_read fitted = *read;
    fitted.size = MIN(read->size, file->size - read->offset);
    struct readv readv;
    readv_start(&readv, readahead->dataset, error);
    TRY(readv_add_hinted(&readv, file, read_hint_of(readahead, file, &fitted), fitted.offset,
                         fitted.size, fitted.data));
    struct hints hints = follow_scan(readahead, read);
    for (uint32_t number = hints.first; number < hints.end; number++) {
        const struct index_node *next = index_node(index, number);
        if (hint_size(next) > 0)
            TRY(readv_add(&readv, next, 0, hint_size(next), NULL));
    }
    TRY(readv_flush(&readv));
    return (ssize_t)fitted.size;
}
