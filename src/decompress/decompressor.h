/* Decompresses one compressed object from front to back, and holds it to its stated size and CRC.
 */
#pragma once

#include "backend/reader.h"
#include "index/index.h"

struct decompressor;

/* `files` reads the object's container. */
int decompressor_create(const struct index *index, uint32_t object, struct reader *files,
                        struct decompressor **decompressor, struct error *error);
void decompressor_free(struct decompressor *decompressor);
DEFINE_CLEANUP(struct decompressor, decompressor_free)

/* All that is read of a member's container to decompress it, as far as the index can tell. */
struct read_range decompressor_member_range(const struct index *index, uint32_t object);

/* Where a compressed object's data starts in its container. It may have to read a header. */
int decompressor_find_data(const struct index *index, uint32_t object, struct reader *files,
                           uint64_t *offset, struct error *error);

/* Has `files` evict all that is read to decompress the object. */
int decompressor_evict(const struct index *index, uint32_t object, struct reader *files,
                       struct error *error);

/* Whether reading `object` at `offset` would only go forward. */
bool decompressor_can_reach(const struct decompressor *decompressor, uint32_t object,
                            uint64_t offset);

/* Bad data fails with -EBADMSG. The size and CRC are checked by the read that reaches the end. */
int decompressor_read(struct decompressor *decompressor, char *data, size_t size, uint64_t offset,
                      struct error *error);

/* Decompresses what is left, for the sake of the checks. */
int decompressor_finish(struct decompressor *decompressor, struct error *error);
