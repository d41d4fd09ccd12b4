/* What the measurements mean, in plain words. */
#pragma once

#include "cli/doctor/probes.h"

/* Prints whether the mount gives `need` samples a second (0 for no such rate), what limits it, and
 * what would help. Returns whether the mount could be read well enough to tell. */
bool diagnosis_print(const struct probes *probes, double need);
