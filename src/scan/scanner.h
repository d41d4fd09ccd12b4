/* Between scan.c, which lists a source, and members.c, which reads its archives. */
#pragma once

#include "base/sorter.h"
#include "index/copy.h"
#include "scan/scan.h"
#include "source/input.h"

struct scan {
    const struct source *source;
    const struct scan_options *options;
    struct builder *builder;
    struct error *error;
    struct copier *copier;       /* NULL with no earlier index */
    struct sorter *linked_files; /* loose files with several names, by device and inode */
    uint64_t state;
    uint64_t entry_count;
    uint64_t damaged_count;
    struct error last_damage;
    struct file_input inputs[2];
};

int scan_add_entry(struct scan *scan, const struct index_entry *entry);
struct index_entry scan_entry_from_status(struct text path, const struct stat *status);

/* With no `fd`, -1, the object gets no fingerprint. */
int scan_describe_object(const struct scan *scan, int fd, const struct stat *status,
                         struct index_object *object);

/* A damaged archive is counted, and does not fail the call. */
int scan_add_archive(struct scan *scan, struct text path, const struct stat *status);

/* What one item adds to a source's state. The sum does not depend on the order of the listing. */
uint64_t scan_item_state(const struct source *source, const struct source_item *item);
