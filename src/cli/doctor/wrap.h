#pragma once

#include "base/error.h"

/* Prints an item of a list on standard output, folded to fit a terminal. A `command in backquotes`
 * stays on one line. */
void wrap_print(const char *format, ...) PRINTF_LIKE(1);
