/* Moving a live mount to a new version, and noticing when that is due. */
#pragma once

#include <batchfs/control.h>

#include "fuse/node.h"

struct refresher;

/* Starts a check of the source in the background, unless the version has only just been made.
 * Even after a failure, `*refresher` has to be stopped. */
int refresher_start(struct filesystem *filesystem, struct refresher **refresher);

/* Call it before the unmount. No refresh may be running. */
void refresher_stop_notifications(struct refresher *refresher);
void refresher_stop(struct refresher *refresher);

/* Returns once the kernel, too, knows only the new version by name. A failure changes nothing. */
void refresher_run(struct refresher *refresher, struct batchfs_refresh *outcome);
