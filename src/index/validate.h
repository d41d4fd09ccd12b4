#pragma once

#include "index/index.h"

/* Whether every offset and number in the index stays inside what it refers to. */
bool index_is_valid(const struct index *index);

/* Whether no object of a valid index has a path that is absolute, or holds `..`. */
bool index_stays_in_source(const struct index *index);

/* The same for one record, whose objects must have passed already. */
bool index_node_is_valid(const struct index *index, uint32_t number);
bool index_object_is_valid(const struct index *index, uint32_t number);
bool index_object_stays_in_source(const struct index *index, uint32_t number);
