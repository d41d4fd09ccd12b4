#include "client/request.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "base/number.h"
#include "base/path.h"
#include "client/process.h"

static int encode_entry(struct buffer *manifest, struct slice path,
                        const struct batchfs_range *range)
{
    char ending[48] = "";
    int size = 0;
    if (range)
        size = snprintf(ending + 1, sizeof(ending) - 1, "%" PRId64 "\t%" PRId64, range->start,
                        range->length);
    TRY(buffer_append(manifest, path.data, path.size));
    return buffer_append(manifest, ending, (size_t)size + 2);
}

int request_encode(struct buffer *manifest, const struct mount_names *mount,
                   const char *const *paths, const struct batchfs_range *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!paths[i])
            return error_set(process_error(), -EINVAL, "entry %zu: the path is NULL", i + 1);
        struct slice path = slice_of(paths[i]);
        if (paths[i][0] == '/' && mount && !path_skip_directory(&path, slice_of(mount->given)))
            path_skip_directory(&path, slice_of(mount->real));
        if (encode_entry(manifest, path, ranges ? &ranges[i] : NULL) < 0)
            return error_no_memory(process_error());
    }
    return 0;
}

static int send_pieces(int control, struct slice manifest, uint32_t flags,
                       struct batchfs_send *send)
{
    size_t sent = 0;
    do {
        send->size = (uint32_t)MIN(manifest.size - sent, sizeof(send->data));
        memcpy(send->data, manifest.data + sent, send->size);
        send->flags = sent == 0 ? BATCHFS_SEND_START : 0;
        sent += send->size;
        if (sent == manifest.size)
            send->flags |= BATCHFS_SEND_END | flags;
        if (ioctl(control, BATCHFS_SEND, send) < 0)
            return -1;
    } while (sent < manifest.size);
    return 0;
}

int request_send(int control, struct slice manifest, uint32_t flags, uint64_t version_id,
                 struct batchfs_send *send)
{
    memset(send, 0, sizeof(*send));
    send->version_id = version_id;
    if (TEMP_FAILURE_RETRY(send_pieces(control, manifest, flags, send)) < 0)
        return request_explain(control, -errno, "sending the manifest");
    return 0;
}

ssize_t request_read(int control, void *data, size_t size, uint64_t offset)
{
    ssize_t count = file_read_at(control, data, size, offset);
    return count < 0 ? request_explain(control, (int)count, "reading the batch") : count;
}

int request_explain(int control, int code, const char *what)
{
    struct batchfs_failure failure = {""};
    if (ioctl(control, BATCHFS_GET_FAILURE, &failure) == 0 && failure.message[0])
        return error_set(process_error(), code, "%s", failure.message);
    return error_system(process_error(), code, "%s", what);
}

int request_check_flags(unsigned flags, unsigned known)
{
    if (flags & ~known)
        return error_set(process_error(), -EINVAL, "flags 0x%x do not apply", flags & ~known);
    return 0;
}
