/* Touching a mapping of a file that was cut short raises SIGBUS. These make that an error. Any
 * other SIGBUS goes to the handler that was there before. */
#pragma once

#include <stdbool.h>

/* Runs `work`, and returns false if a bus error ended it early. `work` must hold no lock and own no
 * memory, since it is abandoned where it stood. The handler stays for good. */
bool sigbus_run(void (*work)(void *context), void *context);

/* For the library, which must leave its host's handler as it found it: sigbus_run_held may be
 * called between the other two, which nest and must not run at the same time. Holding fails, and
 * needs no release, while the host has a handler that it set in the midst of a hold. */
bool sigbus_hold(void);
bool sigbus_run_held(void (*work)(void *context), void *context);
void sigbus_release(void);

/* In a child, ends the holds of the threads that it does not have. */
void sigbus_after_fork(void);
