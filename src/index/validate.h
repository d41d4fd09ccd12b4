#pragma once

#include "index/index.h"

/* Whether every offset and number in the index stays inside what it refers to. */
bool index_is_sound(const struct index *index);
