/* Each user's latest failures, as lines for people. Any thread may call these. */
#pragma once

#include <batchfs/control.h>
#include <sys/types.h>

#include "access/request_ctx.h"
#include "base/buffer.h"

enum {
    JOURNAL_LINES = 1000
};

int journal_create(struct journal **journal);
void journal_free(struct journal *journal);

void journal_report(const struct asker *asker, const char *message);

/* Reports `error` unless the call was only interrupted. Returns `code` as a reader should see it.
 */
int journal_failure(const struct asker *asker, int code, const struct error *error);

/* Takes `amount` from the asker's account, and reports a refusal. */
int journal_take(const struct asker *asker, enum resource resource, uint64_t amount);

/* Puts `message`, which may be NULL, in an ioctl's answer. Returns the bytes used. */
int journal_answer(const char *message, struct batchfs_failure *failure);

/* Appends the user's lines, oldest first. */
int journal_read(struct journal *journal, uid_t uid, struct buffer *lines);
