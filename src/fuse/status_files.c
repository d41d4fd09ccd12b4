/* `errors`, `metrics`, `stats` and `version`: text, as it stood at open. */
#include <stdio.h>

#include "catalog/versions.h"
#include "fuse/node.h"
#include "metrics/stats.h"

static int write_version(const struct call *call, struct buffer *text)
{
    const struct dataset *dataset = dataset_of(call);
    char lines[160];
    snprintf(lines, sizeof(lines), "%" PRIu32 " " VERSION_ID_FORMAT "\n%s", dataset->version.number,
             index_header(dataset->index)->id,
             call->generation->is_behind
                 ? "refresh due: the source has changed; run `batchfs refresh`\n"
                 : "");
    return buffer_append_string(text, lines);
}

static int write_report(const struct call *call, struct buffer *text)
{
    switch ((uint8_t)call->id) {
    case REPORT_METRICS:
        return stats_write_metrics(dataset_of(call), text);
    case REPORT_STATS:
        return stats_write_json(dataset_of(call), text);
    case REPORT_VERSION:
        return write_version(call, text);
    default:
        return error_log_read(call->filesystem->error_log, call->ctx.uid, text);
    }
}

static int report_getattr(const struct call *call, struct stat *status)
{
    AUTO(buffer_release) struct buffer text = {0};
    TRY(write_report(call, &text));
    *status = control_status(call, S_IFREG | 0444, text.size);
    return 0;
}

static int report_open(const struct call *call, int flags, struct opened *opened)
{
    (void)flags;
    AUTO(buffer_release) struct buffer text = {0};
    TRY(write_report(call, &text));
    return static_file_open(call, &text, opened);
}

const struct node_operations report_operations = {
    .getattr = report_getattr,
    .open = report_open,
    .read = static_file_read,
    .release = static_file_release,
};
