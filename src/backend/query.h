/* What a URL's query says about which data is meant. */
#pragma once

#include "base/slice.h"

/* A hash of the parameters as they are spelt, in their order, without those of a signature; 0 if
 * there are no others. Stored names derive from it, so it never changes for a known query. */
uint64_t query_identity(struct slice query);
