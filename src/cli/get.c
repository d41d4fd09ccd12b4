#include <batchfs/control.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/number.h"
#include "batch/manifest.h"
#include "cli/client.h"
#include "cli/command.h"

static int send_manifest(const char *path, int control, struct error *error)
{
    bool from_file = path && strcmp(path, "-") != 0;
    AUTO(close) int fd = from_file ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    AUTO(buffer_release) struct buffer manifest = {0};
    int result = fd < 0 ? -errno : file_read_all(fd, &manifest, MANIFEST_BYTE_LIMIT);
    if (result == -E2BIG)
        return manifest_refuse_size(error);
    if (result < 0)
        return error_system(error, result, "%s", from_file ? path : "standard input");

    /* No bytes would be no manifest at all; a blank line is an empty one. */
    struct text text = manifest.size > 0 ? buffer_text(&manifest) : text_of("\n");
    result = file_write_all(control, text.data, text.size);
    return result < 0 ? error_system(error, result, "sending the manifest") : 0;
}

static int explain_failure(int control, int code, struct error *error)
{
    struct batchfs_failure failure;
    if (ioctl(control, BATCHFS_GET_FAILURE, &failure) == 0 && failure.message[0])
        return error_set(error, code, "%s", failure.message);
    return error_system(error, code, "reading the batch");
}

static int run_get(const struct arguments *arguments, struct error *error)
{
    AUTO(close) int control = client_open_control(arguments->operands[0], error);
    TRY(control);
    TRY(send_manifest(arguments->operands[1], control, error));

    AUTO(free) char *chunk = aligned_alloc(4 * KIB, MIB);
    if (!chunk)
        return error_no_memory(error);
    for (;;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(control, chunk, MIB));
        if (count <= 0)
            return count < 0 ? explain_failure(control, -errno, error) : 0;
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
