/* For long work that the daemon does, where all there is to show is the time. */
#pragma once

/* Returns what `call` does. Meanwhile a terminal shows `activity` and the seconds that it takes. */
int progress_run(const char *activity, int (*call)(void *context), void *context);
