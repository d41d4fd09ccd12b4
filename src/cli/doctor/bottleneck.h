/* The part of the verdict that names what holds the mount back. */
#pragma once

#include "cli/doctor/probes.h"

/* Prints the limit, from the source inwards, and what would lift it. */
void bottleneck_print(const struct probes *probes);
