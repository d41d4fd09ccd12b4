/* The kernel's table of mounts: what ours are called there, and what is at a mount point.
 *
 * `mount -a` passes over a line whose source it finds in that table, even if the daemon is dead,
 * and mounts again one that is spelt another way. So the name has a prefix that no line has:
 * mount(8) then always calls batchfs, which can tell. */
#pragma once

#include "backend/source.h"

/* Returns a string to free, or NULL. It is the same however a path is spelt, and has no secret. */
char *mount_name_of(const char *source);

/* The same for a mount that mount(8) did not ask for. */
char *mount_name_without_prefix(const struct source *source);

/* Whether two names, with or without the prefix, are of one source. */
bool mount_names_agree(const char *first, const char *second);

/* Whether `source` is a path that leads nowhere, or a pattern in such a directory. */
bool mount_source_is_absent(const char *source);

/* Takes away any batchfs mount at `path` whose daemon has died. `*mounted` is then the kernel's
 * name for the live one that is there, to be freed, or NULL. */
int mount_point_prepare(const char *path, char **mounted, struct error *error);
