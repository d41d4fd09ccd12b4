/* The secret that the nodes of a cluster and their clients share. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Gives the value of an Authorization header, as a string to free. */
int token_read(const char *path, char **header, struct error *error);

/* Its time says nothing of where they differ. `given` may be NULL. */
bool token_matches(const char *header, const char *given);
