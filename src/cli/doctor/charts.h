#pragma once

#include "cli/doctor/probes.h"

/* Draws each test on standard output. `need` is in samples a second, or 0. */
void charts_draw(const struct probes *probes, double need);
