/* Peers share the parts of an index. Each part has one owner, which gets it from the store. */
#pragma once

#include "cluster/peers.h"
#include "index/parts.h"

/* Whether some other process owns it. */
bool peer_parts_is_foreign(struct peers *peers, const struct part_fetch *fetch);

/* Asks the owners for them, and sets the result to 0 for each that arrives and
 * matches its name. */
void peer_parts_fetch(struct peers *peers, struct part_fetch *const *fetches, size_t count);

/* Appends the reply to a peer's request. Fails with -EINVAL or -E2BIG for a malformed one. */
int peer_parts_answer(const struct index *index, struct slice body, struct buffer *reply,
                      struct error *error);
