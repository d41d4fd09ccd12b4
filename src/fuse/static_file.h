/* For control files whose content is fixed at open. The open state is a `struct buffer`. */
#pragma once

#include "fuse/node.h"

/* Takes the bytes out of `content`. */
int static_file_open(const struct call *call, struct buffer *content, struct opened *opened);
ssize_t static_file_read(const struct call *call, char *data, size_t size, uint64_t offset);
void static_file_release(const struct call *call);
