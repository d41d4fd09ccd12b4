/* LMDB trusts every page of its file. An index may come from a server, so the few pages that a
 * lookup goes through are checked first. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* `size` is that of the database, at the start of the file. */
bool lmdb_pages_are_valid(int fd, uint64_t size);
