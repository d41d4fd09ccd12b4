#include "cli/control_file.h"

#include <batchfs/control.h>
#include <fcntl.h>

#include "base/file.h"
#include "batch/manifest.h"

int control_file_open(const char *mountpoint, const char *path, struct error *error)
{
    AUTO(close) int root = open(mountpoint, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return error_system(error, -errno, "%s", mountpoint);
    int control = openat(root, path, O_RDONLY | O_CLOEXEC);
    if (control < 0 && errno == ENOENT)
        return error_set(error, -ENOENT, "%s: not a batchfs mount point", mountpoint);
    if (control < 0)
        return error_system(error, -errno, "%s/%s", mountpoint, path);
    return control;
}

int64_t control_file_send(int control, struct text manifest, uint32_t flags, struct error *error)
{
    struct batchfs_send send = {.flags = BATCHFS_SEND_START};
    for (;; send.flags = 0) {
        struct text piece = text_at_most(manifest, sizeof(send.data));
        manifest = text_after(manifest, piece.size);
        memcpy(send.data, piece.data, piece.size);
        send.size = (uint32_t)piece.size;
        if (manifest.size == 0)
            send.flags |= BATCHFS_SEND_END | flags;
        if (ioctl(control, BATCHFS_SEND, &send) < 0)
            return control_file_explain(control, -errno, "sending the manifest", error);
        if (manifest.size == 0)
            return (int64_t)send.stream_size;
    }
}

int control_file_send_from(int control, const char *path, struct error *error)
{
    bool from_file = path && strcmp(path, "-") != 0;
    AUTO(close) int fd = from_file ? open(path, O_RDONLY | O_CLOEXEC) : dup(STDIN_FILENO);
    AUTO(buffer_release) struct buffer manifest = {0};
    int result = fd < 0 ? -errno : file_read_all(fd, &manifest, MANIFEST_BYTE_LIMIT);
    if (result == -E2BIG)
        return manifest_refuse_size(error);
    if (result < 0)
        return error_system(error, result, "%s", from_file ? path : "standard input");
    int64_t size = control_file_send(control, buffer_text(&manifest), 0, error);
    return size < 0 ? (int)size : 0;
}

int control_file_explain(int control, int code, const char *what, struct error *error)
{
    struct batchfs_failure failure;
    if (ioctl(control, BATCHFS_GET_FAILURE, &failure) == 0 && failure.message[0])
        return error_set(error, code, "%s", failure.message);
    return error_system(error, code, "%s", what);
}
