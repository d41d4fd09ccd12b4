/* One object of a source, open for scanning, wherever it lies. */
#pragma once

#include "cache/object_input.h"
#include "scan/scan.h"

struct opening {
    struct input *input;
    struct input *second; /* another view, for reads far from those of the first */
    int fd;               /* -1 unless it is local */
    uint64_t stamp;
    struct file_input files[2];
    struct object_input remote;
};

/* A local file's size and stamp are taken afresh. It must be closed even after a failure. */
int opening_open(struct opening *opening, const struct source *source,
                 const struct scan_options *options, const struct source_item *item,
                 struct error *error);
void opening_close(struct opening *opening);

static inline void cleanup_opening_close(struct opening **opening)
{
    opening_close(*opening);
}

int opening_fingerprint(struct opening *opening, uint64_t *fingerprint, struct error *error);

bool opening_has_changed(const struct opening *opening);
