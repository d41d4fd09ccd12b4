/* Between scan.c, which lists a source, and members.c, which reads its archives. */
#pragma once

#include "base/extsort.h"
#include "index/incremental.h"
#include "scan/scan_input.h"

struct scan {
    const struct source *source;
    const struct scan_options *options;
    struct builder *builder;
    struct error *error;
    struct incremental *incremental; /* NULL with no earlier index */
    struct extsort *linked_files;    /* loose files with several names, by device and inode */
    uint64_t state;
    uint64_t entry_count;
    uint64_t damaged_count;
    struct error last_damage;
    struct scan_input opening; /* one at a time */
};

int scan_add_entry(struct scan *scan, const struct index_entry *entry);
struct index_entry scan_entry_from_status(struct slice path, const struct stat *status);

/* `opening` may be NULL unless the scan is portable. The object gets no fingerprint. */
struct index_object scan_describe_object(const struct scan *scan, const struct source_item *item,
                                         const struct scan_input *opening);

/* A damaged archive is counted, and does not fail the call. */
int scan_add_archive(struct scan *scan, const struct source_item *item);

/* What one item adds to a source's state. The sum does not depend on the order of the listing. */
uint64_t scan_item_state(const struct source *source, const struct source_item *item);
