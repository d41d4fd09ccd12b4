#pragma once

#include <pthread.h>
#include <stddef.h>

/* Starts a thread that leaves the signals that end the process to the main thread. */
int thread_start(pthread_t *thread, void *(*run)(void *context), void *context);

/* This thread's page-aligned scratch memory, or NULL. It lasts until the thread's next call. */
char *thread_scratch(size_t size);
