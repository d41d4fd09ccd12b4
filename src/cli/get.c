#include <batchfs.h>

#include "base/file.h"
#include "base/number.h"
#include "cli/command.h"
#include "cli/control_file.h"

DEFINE_CLEANUP(struct batchfs, batchfs_close)
DEFINE_CLEANUP(struct batchfs_batch, batchfs_release)

static int submit(struct batchfs *client, const char *path, struct batchfs_batch **batch,
                  struct error *error)
{
    AUTO(buffer_release) struct buffer manifest = {0};
    TRY(control_file_load_manifest(path, &manifest, error));
    return control_file_relay(
        batchfs_submit_manifest(client, manifest.data, manifest.size, 0, batch), error);
}

static int run_get(const struct arguments *arguments, struct error *error)
{
    /* A tar's headers come through the mount anyway, between all its payloads. */
    AUTO(batchfs_close) struct batchfs *client = NULL;
    TRY(control_file_relay(batchfs_open(arguments->operands[0], BATCHFS_NO_DIRECT, &client),
                           error));
    AUTO(batchfs_release) struct batchfs_batch *batch = NULL;
    TRY(submit(client, arguments->operands[1], &batch, error));

    AUTO(free) char *chunk = aligned_alloc(4 * KIB, MIB);
    if (!chunk)
        return error_no_memory(error);
    for (;;) {
        ssize_t count = batchfs_read(batch, chunk, MIB);
        if (count <= 0)
            return control_file_relay((int)count, error);
        int result = file_write_all(STDOUT_FILENO, chunk, (size_t)count);
        if (result < 0)
            return error_system(error, result, "standard output");
    }
}

const struct command get_command = {
    .name = "get",
    .usage = "MOUNTPOINT [MANIFEST]",
    .summary = "Write one batch to standard output.",
    .details =
        "The manifest comes from the file, or else from standard input. batchfs(5) describes\n"
        "manifests and streams.\n",
    .required_operands = 1,
    .optional_operands = 1,
    .run = run_get,
};
