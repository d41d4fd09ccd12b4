#include "cli/command.h"
#include "cli/control_file.h"
#include "client/request.h"

static int queue(int control, const char *path, struct error *error)
{
    AUTO(buffer_release) struct buffer manifest = {0};
    struct batchfs_send answer;
    TRY(control_file_load_manifest(path, &manifest, error));
    return control_file_relay(request_send(control, buffer_slice(&manifest), 0, 0, &answer), error);
}

static int await_fetches(void *control)
{
    return TEMP_FAILURE_RETRY(fsync(*(int *)control)) < 0 ? -errno : 0;
}

static int run_prefetch(const struct arguments *arguments, struct error *error)
{
    const char *mountpoint = arguments->operands[0];
    AUTO(close) int control = control_file_open(mountpoint, BATCHFS_PREFETCH_PATH, error);
    TRY(control);
    TRY(queue(control, arguments->operands[1], error));
    if (!(arguments->given & FLAG_WAIT))
        return 0;
    int result = control_file_wait("prefetching", await_fetches, &control);
    return result < 0 ? control_file_relay(request_explain(control, result, mountpoint), error) : 0;
}

const struct command prefetch_command = {
    .name = "prefetch",
    .usage = "MOUNTPOINT [MANIFEST] [--wait]",
    .summary = "Bring samples, or whole directories, into the cache.",
    .details = "The manifest comes from the file, or else from standard input. The mount fetches\n"
               "in its order, in the background, behind any reader.\n\n"
               "  --wait                     return only once it is all fetched\n",
    .required_operands = 1,
    .optional_operands = 1,
    .flags = FLAG_WAIT,
    .run = run_prefetch,
};
