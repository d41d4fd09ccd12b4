#include <batchfs.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/number.h"
#include "batch/manifest.h"
#include "cli/command.h"

DEFINE_CLEANUP(struct batchfs, batchfs_close)
DEFINE_CLEANUP(struct batchfs_batch, batchfs_release)

static int relay(int result, struct error *error)
{
    return result < 0 ? error_set(error, result, "%s", batchfs_error()) : 0;
}

static int submit(struct batchfs *client, const char *path, struct batchfs_batch **batch,
                  struct error *error)
{
    bool from_file = path && strcmp(path, "-") != 0;
    AUTO(close) int fd = from_file ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    AUTO(buffer_release) struct buffer manifest = {0};
    int result = fd < 0 ? -errno : file_read_all(fd, &manifest, MANIFEST_BYTE_LIMIT);
    if (result == -E2BIG)
        return manifest_refuse_size(error);
    if (result < 0)
        return error_system(error, result, "%s", from_file ? path : "standard input");
    return relay(batchfs_submit_manifest(client, manifest.data, manifest.size, 0, batch), error);
}

static int run_get(const struct arguments *arguments, struct error *error)
{
    /* A tar's headers come through the mount anyway, between all its payloads. */
    AUTO(batchfs_close) struct batchfs *client = NULL;
    TRY(relay(batchfs_open(arguments->operands[0], BATCHFS_NO_DIRECT, &client), error));
    AUTO(batchfs_release) struct batchfs_batch *batch = NULL;
    TRY(submit(client, arguments->operands[1], &batch, error));

    AUTO(free) char *chunk = aligned_alloc(4 * KIB, MIB);
    if (!chunk)
        return error_no_memory(error);
    for (;;) {
        ssize_t count = batchfs_read(batch, chunk, MIB);
        if (count <= 0)
            return relay((int)count, error);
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
    .fewest_operands = 1,
    .most_operands = 2,
    .run = run_get,
};
