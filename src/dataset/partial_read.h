/* Reads part of a file whose checksum covers only the whole.
 *
 * The first such read takes all of the file, and gives nothing unless that passes. It leaves a
 * record for the reads that follow, of one of two kinds:
 *
 *   - the content, for a reader that has started at the front of a file that would be costly to
 *     read twice. It goes when the file's last byte has been read;
 *   - otherwise a hash of each chunk, to which later reads hold the chunks that they touch.
 *
 * A record describes the indexed bytes, so it never goes stale. */
#pragma once

#include "dataset/ranges.h"

/* `piece` has a destination. Fails with -EBADMSG if any byte of the file is found damaged. */
int partial_read(struct dataset *dataset, struct file_piece piece, struct error *error);

/* What is worth fetching ahead for such a read. It has no destination, and may be empty. */
struct file_piece partial_read_hint(struct dataset *dataset, struct file_piece piece);
