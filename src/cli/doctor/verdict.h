/* What the measurements mean, in plain words. */
#pragma once

#include "cli/doctor/examination.h"

/* Prints whether the mount gives `need` samples a second (0 for no such rate), what limits it, and
 * what would help. Returns whether every read of the mount succeeded in time. */
bool verdict_print(const struct examination *examination, double need);
