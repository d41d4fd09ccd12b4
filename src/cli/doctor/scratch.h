/* A private directory that goes away however this process ends, even by SIGKILL. */
#pragma once

#include <sys/types.h>

#include "base/cleanup.h"
#include "base/error.h"

struct scratch {
    char *path;
    pid_t remover; /* a process that waits for `pipe_fd` to close */
    int pipe_fd;
};

/* In file_temporary_directory(). */
int scratch_create(struct scratch *scratch, struct error *error);

/* Takes a zeroed struct too. */
void cleanup_scratch_remove(struct scratch *scratch);
