/* Moving a live mount to another version, and noticing when that is due. */
#pragma once

#include <batchfs/control.h>

#include "fuse/node.h"

struct refresher;

/* Starts a check of the source in the background, unless the version has only just been made, or is
 * published or pinned. Even after a failure, `*refresher` has to be stopped. */
int refresher_start(struct filesystem *filesystem, struct refresher **refresher);

/* Call it before the unmount. No refresh may be running. */
void refresher_stop_notifications(struct refresher *refresher);
void refresher_stop(struct refresher *refresher);

/* Moves to the version `named`, or with NULL to the newest. Returns once the kernel, too, knows
 * only that one by name. A failure changes nothing. */
void refresher_run(struct refresher *refresher, const char *named, struct batchfs_refresh *outcome);
