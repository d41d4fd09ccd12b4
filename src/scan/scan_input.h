/* One object of a source, open for scanning, wherever it lies. */
#pragma once

#include "cache/object_input.h"
#include "io/file_input.h"
#include "scan/scan.h"

struct scan_input {
    struct input *input;
    struct input *second; /* another view, for reads far from those of the first */
    int fd;               /* -1 unless it is local */
    uint64_t stamp;
    struct file_input local[2];
    struct object_input remote;
};

/* A local file's size and stamp are taken afresh. It must be closed even after a failure. */
int scan_input_open(struct scan_input *opened, const struct source *source,
                    const struct scan_options *options, const struct source_item *item,
                    struct error *error);
void scan_input_close(struct scan_input *opened);

static inline void cleanup_scan_input_close(struct scan_input **opened)
{
    scan_input_close(*opened);
}

int scan_input_fingerprint(struct scan_input *opened, uint64_t *fingerprint, struct error *error);

bool scan_input_has_changed(const struct scan_input *opened);
