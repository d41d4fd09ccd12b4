/* `errors`: the caller's journal as it stood at open. */
#include "fuse/snapshot.h"

static int errors_getattr(const struct call *call, struct stat *status)
{
    AUTO(buffer_release) struct buffer lines = {0};
    TRY(journal_read(call->filesystem->journal, call->reporter.uid, &lines));
    *status = control_status(call, S_IFREG | 0444, lines.size);
    return 0;
}

static int errors_open(const struct call *call, int flags, struct opened *opened)
{
    (void)flags;
    AUTO(buffer_release) struct buffer lines = {0};
    TRY(journal_read(call->filesystem->journal, call->reporter.uid, &lines));
    return snapshot_open(&lines, opened);
}

const struct node_operations errors_operations = {
    .getattr = errors_getattr,
    .open = errors_open,
    .read = snapshot_read,
    .release = snapshot_release,
};
