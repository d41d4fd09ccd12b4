/* Between source.c and the two kinds of source. */
#pragma once

#include "backend/source.h"

/* Returns whether `location` is a URL of any scheme, and no file's name. */
bool remote_is_url(const char *location);

int remote_locate(const char *location, struct remote_ctx *network, struct source *source,
                  struct error *error);

int remote_list(const struct source *source, const struct source_visitor *visitor,
                struct error *error);
int walk_list(const struct source *source, const struct source_visitor *visitor,
              struct error *error);
