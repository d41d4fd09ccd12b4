/* What is already mounted where a mount is to go. */
#pragma once

#include "base/error.h"

/* Takes away any batchfs mount at `path` whose daemon has died. `*mounted` is then the kernel's
 * name for the live one that is there, to be freed, or NULL. */
int mount_point_prepare(const char *path, char **mounted, struct error *error);
