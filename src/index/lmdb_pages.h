/* LMDB trusts every page of its file. An index may come from a server, so the few pages that a
 * lookup goes through are checked first. */
#pragma once

#include <stdint.h>

/* `size` is that of the database, at the start of the file. Returns 0, -EBADMSG or -ENOMEM. */
int lmdb_pages_check(int fd, uint64_t size);
