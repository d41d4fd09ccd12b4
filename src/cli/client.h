/* For the commands that talk to a mount. */
#pragma once

#include "base/error.h"

/* Returns a descriptor of the mount's control file. */
int client_open_control(const char *mountpoint, struct error *error);
