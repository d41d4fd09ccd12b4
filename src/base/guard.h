/* Touching a mapping of a file that was cut short raises SIGBUS. A guard makes that an error. */
#pragma once

#include <stdbool.h>

/* Runs `work`, and returns false if a bus error ended it early. `work` must hold no lock and own no
 * memory, since it is abandoned where it stood. */
bool guard_run(void (*work)(void *context), void *context);
