/* The threads that take requests from the kernel. Each serves a request from start to reply. */
#pragma once

#include <fuse_lowlevel.h>

enum {
    /* A worker is busy for as long as its request waits on a store. */
    WORKERS_MOST = 1024
};

struct workers;

int workers_create(struct fuse_session *session, struct workers **workers);

/* Serves until the file system is unmounted, or the session is told to exit. */
int workers_run(struct workers *workers);

/* Waits for the requests that are under way. */
void workers_free(struct workers *workers);

/* A request counts as brief, so that others may queue behind it, until its worker calls this. */
void workers_may_block(void);
