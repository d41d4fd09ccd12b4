/* A published index names every file, and its checksums give small ones away. So it is closed to
 * whoever could not list and read all of its local source. */
#pragma once

#include "backend/protection.h"

/* Who can read all of the source, as a file's permissions. Warns if that is not everyone.
 * `excluded` is as in a source_visitor. */
int index_mode_find(const struct source *source, const char *excluded, struct protection *readers,
                    struct error *error);

/* Whether `readers` is everyone. */
bool index_mode_is_open(struct protection readers);

/* As file_create, for an index that nobody but its owner and `readers` can ever have opened. */
int index_mode_create(int directory_fd, const char *name, struct protection readers);

/* Takes from an index that is there what it gives to others than its owner and `readers`. */
int index_mode_restrict(int directory_fd, const char *name, struct protection readers);
