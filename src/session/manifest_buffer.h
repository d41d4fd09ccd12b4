/* A manifest that arrives in pieces. It starts zeroed, but for its charge's account. */
#pragma once

#include <batchfs/control.h>

#include "batch/manifest.h"

struct intake {
    struct buffer text;
    struct charge charge;
    uint64_t written;
    int failure;
    uint32_t flags; /* of the BATCHFS_SEND that ended it */
};

/* A write that failed would make the rest of the manifest pass for a new one. So a manifest that
 * cannot be kept is swallowed, and fails when it is parsed; only a writer that never stops is
 * refused. */
int intake_add(struct intake *intake, struct text data);

/* Fails with -EINVAL for a BATCHFS_SEND that breaks the protocol. */
int intake_check_piece(const struct batchfs_send *piece);
int intake_add_piece(struct intake *intake, const struct batchfs_send *piece);

/* As manifest_parse. `manifest` borrows from the intake. */
int intake_parse(const struct intake *intake, struct manifest *manifest, struct error *error);

/* Empties it, but keeps a small buffer for the next manifest. */
void intake_clear(struct intake *intake);
void intake_release(struct intake *intake);
