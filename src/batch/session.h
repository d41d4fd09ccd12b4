/* One open of the control file: a manifest is written, its stream is read, and so on in turn.
 * Calls from several threads take turns. */
#pragma once

#include "batch/journal.h"
#include "dataset/dataset.h"

struct session;

int session_create(struct session **session);
void session_free(struct session *session);

/* Adds to the manifest. After a read it starts a new one, and drops what was unread. */
int session_write(struct session *session, struct text data);

/* The first read ends the manifest, plans it against `dataset`, and fixes the stream's start at its
 * `offset`. A failure lasts until the next write; reading with no manifest gives -ENODATA. */
ssize_t session_read(struct session *session, struct dataset *dataset, char *data, size_t size,
                     uint64_t offset, const struct reporter *reporter);

/* Copies the cause of the current failure, or an empty string. */
void session_failure(struct session *session, char *message, size_t capacity);
