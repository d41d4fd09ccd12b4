#pragma once

#include "base/slice.h"

/* Calls `visit` as each element ends, with its own text, and stops at its first failure. Fails with
 * -EBADMSG when the document is malformed or cut off. */
int xml_walk(struct slice document, int (*visit)(void *context, const char *name, char *text),
             void *context);

/* Copies the text of the first element of that name, cut to fit, or an empty string. */
void xml_find(struct slice document, const char *name, char *text, size_t capacity);
