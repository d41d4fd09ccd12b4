#include "pack/shard_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "base/number.h"

struct shard_name shard_name(const struct layout *layout, uint64_t shard)
{
    struct shard_name name;
    snprintf(name.text, sizeof(name.text), SHARD_PREFIX "%0*" PRIu64 SHARD_SUFFIX,
             layout_digits(layout), shard);
    return name;
}

/* In the reserved directory. */
static struct path temporary_name(const struct shard_file *file)
{
    struct path path;
    struct slice name = slice_of(file->name.text);
    path_set(&path, slice_split(&name, '.'));
    return path;
}

/* `code` is a system call's, for a directory, and a request's otherwise. */
static int report(const struct shard_file *file, int code, struct error *error)
{
    if (code == 0)
        return 0;
    if (file->destination->bucket)
        return error_wrap(error, code, "%s", file->destination->path);
    return error_system(error, code, "%s/%s", file->destination->path, file->name.text);
}

int shard_file_open(const struct destination *destination, const struct layout *layout,
                    uint64_t shard, struct shard_file *file, struct error *error)
{
    *file = (struct shard_file){destination, shard_name(layout, shard),
                                layout_shard(layout, shard)->size, -1, NULL};
    if (destination->bucket) {
        const struct source *source = destination->bucket->submounts[0].source;
        return s3_upload_create(source->executor, source->endpoint, file->name.text, file->size,
                                &file->upload, error);
    }
    struct path path = temporary_name(file);
    file->fd = file_open_plain(destination->lock_fd, path.data, O_WRONLY,
                               layout_shard(layout, shard)->mode);
    return report(file, MIN(file->fd, 0), error);
}

void shard_file_close(struct shard_file *file)
{
    cleanup_close(&file->fd);
    cleanup_s3_upload_free(&file->upload);
}

/* Write-back starts at once, so that the disk works alongside the reads and the sync is short. */
int shard_file_write(struct shard_file *file, struct slice data, uint64_t offset,
                     struct error *error)
{
    if (file->upload)
        return report(file, s3_upload_write(file->upload, data, offset, error), error);
    TRY(report(file, file_write_at(file->fd, data.data, data.size, offset), error));
    sync_file_range(file->fd, (off_t)offset, (off_t)data.size, SYNC_FILE_RANGE_WRITE);
    return 0;
}

int shard_file_finish(struct shard_file *file, struct error *error)
{
    if (file->upload)
        return report(file, s3_upload_finish(file->upload, NULL, error), error);
    struct path path = temporary_name(file);
    TRY(report(file, ftruncate(file->fd, (off_t)file->size) < 0 ? -errno : 0, error));
    const struct destination *destination = file->destination;
    return report(
        file,
        file_commit(file->fd, destination->lock_fd, path.data, destination->fd, file->name.text),
        error);
}
