/* Shell-style patterns: `train-{000..127}.tar`, `{train,val}-{0..9}.tar`. */
#pragma once

#include "base/error.h"
#include "base/path.h"

enum {
    BRACES_NAME_LIMIT = 16000000
};

/* Where the first range or list opens, or NULL when `pattern` holds none. */
const char *braces_find(const char *pattern);

/* Calls `visit` for each name in turn, and stops at its first failure. */
int braces_expand(const char *pattern, int (*visit)(void *context, const char *name), void *context,
                  struct error *error);
