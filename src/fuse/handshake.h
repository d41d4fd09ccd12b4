#pragma once

#include <fuse_lowlevel.h>

/* Answers the kernel's first request, before any other thread uses the session. It closes a
 * descriptor of /dev/fuse, which drops any lock that the process has on that. */
int handshake_run(struct fuse_session *session);
