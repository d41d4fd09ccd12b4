/* Expands one packed object from front to back, and holds it to its stated size and CRC. */
#pragma once

#include "backend/reader.h"
#include "index/index.h"

struct unpacker;

/* `files` reads the object's container. */
int unpacker_create(const struct index *index, uint32_t object, struct reader *files,
                    struct unpacker **unpacker, struct error *error);
void unpacker_free(struct unpacker *unpacker);
DEFINE_CLEANUP(struct unpacker, unpacker_free)

/* All that is read of a member's container to expand it, as far as the index can tell. */
struct read_range unpacker_member_range(const struct index *index, uint32_t object);

/* Where a packed object's data starts in its container. It may have to read a header. */
int unpacker_find_data(const struct index *index, uint32_t object, struct reader *files,
                       uint64_t *offset, struct error *error);

/* Has `files` evict all that is read to expand the object. */
int unpacker_evict(const struct index *index, uint32_t object, struct reader *files,
                   struct error *error);

/* Whether reading `object` at `offset` would only go forward. */
bool unpacker_can_reach(const struct unpacker *unpacker, uint32_t object, uint64_t offset);

/* Bad data fails with -EBADMSG. The size and CRC are checked by the read that reaches the end. */
int unpacker_read(struct unpacker *unpacker, char *data, size_t size, uint64_t offset,
                  struct error *error);

/* Expands what is left, for the sake of the checks. */
int unpacker_finish(struct unpacker *unpacker, struct error *error);
