/* An index is checked once and then read through a mapping. So a file that others may rewrite is
 * never mapped: a copy is, which only this user can open. */
#pragma once

#include "index/index.h"

/* Whether no other user can write to the file. */
bool private_copy_is_needless(int fd);

/* Opens a copy of the index at `fd`, which is the file `path`. The copy lies under
 * `directory`, which may be NULL, or else in the temporary directory, or else in memory.
 * With `keeps`, it gets a name in `directory`, and serves again while the file is unchanged. */
int private_copy_open(int fd, const char *path, const char *directory, bool keeps,
                      struct index **index, struct error *error);
