/* A version's id. Owners, permissions and directories' times are left out, since copying a dataset
 * changes them. docs/internals/index-format.md defines it. */
#pragma once

#include "index/index.h"

/* Of an index that is whole. */
uint64_t version_id_of(const struct index *index);

/* With checksums, the id is the sum of this over the nodes. */
uint64_t version_id_term(const struct index *index, const struct index_node *node);
