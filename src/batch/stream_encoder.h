/* Streams that can only be made in order: compressed tars, and zips, whose headers hold CRCs. What
 * the last read covered is kept, so that it can be made again; a read before that starts from the
 * beginning. The chunks do not depend on the reads, so neither do the bytes. One thread may use it
 * at a time. */
#pragma once

#include "batch/plan_read.h"

struct stream_encoder;

/* `plan` and `readahead` must outlive it. The plan's account pays for the buffers. */
int stream_encoder_create(const struct plan *plan, struct plan_readahead *readahead,
                          struct stream_encoder **encoder);
void stream_encoder_free(struct stream_encoder *encoder);

ssize_t stream_encoder_read(struct stream_encoder *encoder, char *data, size_t size,
                            uint64_t offset, struct error *error);

/* How far into the plan it has got. */
uint64_t stream_encoder_progress(const struct stream_encoder *encoder);
