/* io_uring for the engine of io/file_read.h, with one ring for each thread that needs one. */
#pragma once

#include "io/file_read.h"

extern const struct ring_operations uring_operations;

/* Whether io_uring is allowed here. The first refusal in the process is logged. */
bool uring_is_available(void);
