/* Each user's latest failures, as lines for people. Any thread may call these. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

enum {
    JOURNAL_LINES = 1000
};

struct journal;

int journal_create(struct journal **journal);
void journal_free(struct journal *journal);

/* Whom to tell of a failure. */
struct reporter {
    struct journal *journal;
    uid_t uid;
    const char *context; /* goes before each message, unless NULL */
};

void journal_report(const struct reporter *reporter, const char *message);

/* Appends the user's lines, oldest first. */
int journal_read(struct journal *journal, uid_t uid, struct buffer *lines);
