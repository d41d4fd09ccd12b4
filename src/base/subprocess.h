#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Runs a shell command with no input, and collects up to `limit` bytes of its output. What it says
 * on standard error is dropped, and no message quotes it, since either may hold a secret. */
int subprocess_run(const char *command, int64_t timeout_ms, size_t limit, struct buffer *output,
                   struct error *error);
