/* libcurl's transfers and their connections, on epoll. Only `transfers_wake` is for other threads.
 */
#pragma once

#include "httpc/transfer.h"

struct transfers;

int transfers_create(unsigned kept_connections, struct transfers **transfers);
void transfers_free(struct transfers *transfers);

/* Adds an attempt to the request's list. Fails as attempt_prepare does. */
int transfers_begin(struct transfers *transfers, struct request *request, const char *ca_file);

/* Takes it off again, whether it has ended or not. */
void transfers_drop(struct transfers *transfers, struct attempt *attempt);

/* Waits for something to happen, and moves the transfers on. */
void transfers_run(struct transfers *transfers, int longest_ms);
void transfers_wake(struct transfers *transfers);

/* An attempt that has ended, or NULL. */
struct attempt *transfers_next_ended(struct transfers *transfers, CURLcode *code);
