#include "cli/doctor/read_modes.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/number.h"
#include "cli/control_file.h"
#include "client/request.h"

#define VERY_LARGE (64 * MIB)

int reader_start(struct trial_reader *reader, struct error *error)
{
    const struct workload *workload = reader->workload;
    if (buffer_resize(&reader->chunk, MIB) < 0)
        return error_no_memory(error);
    if (reader->mode == MODE_BATCHES)
        return reader->fd = control_file_open(workload->mountpoint, BATCHFS_CONTROL_PATH, error);
    const char *path =
        reader->mode == MODE_FROM_COPY ? workload->copy_directory : workload->mountpoint;
    reader->fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return reader->fd < 0 ? error_system(error, -errno, "%s", path) : 0;
}

/* Returns the fraction that was read, up to 1. Writes it to `copy` too, unless that is negative. */
static double drain(struct trial_reader *reader, int fd, uint64_t size, int copy)
{
    for (uint64_t done = 0; done < size;) {
        if (done > 0 && size > VERY_LARGE && copy < 0 && clock_us() > reader->deadline_us)
            return (double)done / (double)size;
        ssize_t count = file_read_at(fd, reader->chunk.data, MIN(size - done, MIB), done);
        if (count <= 0)
            return count < 0 ? (double)count : -EIO;
        if (copy >= 0)
            TRY(file_write_all(copy, reader->chunk.data, (size_t)count));
        done += (uint64_t)count;
        reader->bytes += (uint64_t)count;
    }
    return 1;
}

static double read_batch(struct trial_reader *reader, const size_t *positions, size_t count,
                         struct error *error)
{
    const char *names[LARGEST_BATCH];
    for (size_t i = 0; i < count; i++)
        names[i] = sample_list_at(&reader->workload->names, positions[i]);
    struct buffer *manifest = &reader->manifest;
    struct batchfs_send answer;
    manifest->size = 0;
    TRY(control_file_relay(request_encode(manifest, NULL, names, NULL, count), error));
    TRY(control_file_relay(
        request_send(reader->fd, buffer_slice(manifest), BATCHFS_SEND_EXACT, &answer), error));
    double fraction = drain(reader, reader->fd, answer.stream_size, -1);
    if (fraction < 0)
        return control_file_relay(request_explain(reader->fd, (int)fraction, "reading a batch"),
                                  error);
    return fraction * (double)count;
}

static double copy_file(struct trial_reader *reader, int fd, uint64_t size, const char *name)
{
    if (reader->bytes + size > COPY_BYTE_LIMIT)
        return -EFBIG;
    AUTO(free) char *path = file_join(reader->workload->copy_directory, name);
    AUTO(close) int copy = path ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    if (copy < 0)
        return -errno;
    TRY((int)drain(reader, fd, size, copy));
    sync_file_range(copy, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(copy, 0, 0, POSIX_FADV_DONTNEED);
    return 1;
}

static double read_file(struct trial_reader *reader, size_t position, struct error *error)
{
    char number[24];
    snprintf(number, sizeof(number), "%zu", position);
    const char *name = sample_list_at(&reader->workload->names, position);
    AUTO(close)
    int fd = openat(reader->fd, reader->mode == MODE_FROM_COPY ? number : name, O_RDONLY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_system(error, -errno, "%s", name);
    uint64_t size = (uint64_t)status.st_size;
    double fraction = reader->mode == MODE_COPYING ? copy_file(reader, fd, size, number)
                                                   : drain(reader, fd, size, -1);
    return fraction < 0 ? error_system(error, (int)fraction, "%s", name) : fraction;
}

double reader_read(struct trial_reader *reader, const size_t *positions, size_t count,
                   struct error *error)
{
    return reader->mode == MODE_BATCHES ? read_batch(reader, positions, count, error)
                                        : read_file(reader, positions[0], error);
}
