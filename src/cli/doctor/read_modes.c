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

int reading_start(struct reading *reading, struct error *error)
{
    const struct patient *patient = reading->patient;
    if (buffer_resize(&reading->chunk, MIB) < 0)
        return error_no_memory(error);
    if (reading->way == WAY_BATCHES)
        return reading->fd = control_file_open(patient->mountpoint, BATCHFS_CONTROL_PATH, error);
    const char *path =
        reading->way == WAY_FROM_COPY ? patient->copy_directory : patient->mountpoint;
    reading->fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return reading->fd < 0 ? error_system(error, -errno, "%s", path) : 0;
}

/* Returns the part that was read, up to 1. Writes it to `copy` too, unless that is negative. */
static double drain(struct reading *reading, int fd, uint64_t size, int copy)
{
    for (uint64_t done = 0; done < size;) {
        if (done > 0 && size > VERY_LARGE && copy < 0 && clock_us() > reading->deadline_us)
            return (double)done / (double)size;
        ssize_t count = file_read_at(fd, reading->chunk.data, MIN(size - done, MIB), done);
        if (count <= 0)
            return count < 0 ? (double)count : -EIO;
        if (copy >= 0)
            TRY(file_write_all(copy, reading->chunk.data, (size_t)count));
        done += (uint64_t)count;
        reading->bytes += (uint64_t)count;
    }
    return 1;
}

static double take_batch(struct reading *reading, const size_t *positions, size_t count,
                         struct error *error)
{
    const char *names[LARGEST_BATCH];
    for (size_t i = 0; i < count; i++)
        names[i] = sample_list_at(&reading->patient->names, positions[i]);
    struct buffer *manifest = &reading->manifest;
    struct batchfs_send answer;
    manifest->size = 0;
    TRY(control_file_relay(request_encode(manifest, NULL, names, NULL, count), error));
    TRY(control_file_relay(
        request_send(reading->fd, buffer_slice(manifest), BATCHFS_SEND_EXACT, &answer), error));
    double part = drain(reading, reading->fd, answer.stream_size, -1);
    if (part < 0)
        return control_file_relay(request_explain(reading->fd, (int)part, "reading a batch"),
                                  error);
    return part * (double)count;
}

static double copy_file(struct reading *reading, int fd, uint64_t size, const char *name)
{
    if (reading->bytes + size > COPY_BYTE_LIMIT)
        return -EFBIG;
    AUTO(free) char *path = file_join(reading->patient->copy_directory, name);
    AUTO(close) int copy = path ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    if (copy < 0)
        return -errno;
    TRY((int)drain(reading, fd, size, copy));
    sync_file_range(copy, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(copy, 0, 0, POSIX_FADV_DONTNEED);
    return 1;
}

static double take_file(struct reading *reading, size_t position, struct error *error)
{
    char number[24];
    snprintf(number, sizeof(number), "%zu", position);
    const char *name = sample_list_at(&reading->patient->names, position);
    AUTO(close)
    int fd = openat(reading->fd, reading->way == WAY_FROM_COPY ? number : name, O_RDONLY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_system(error, -errno, "%s", name);
    uint64_t size = (uint64_t)status.st_size;
    double part = reading->way == WAY_COPYING ? copy_file(reading, fd, size, number)
                                              : drain(reading, fd, size, -1);
    return part < 0 ? error_system(error, (int)part, "%s", name) : part;
}

double reading_take(struct reading *reading, const size_t *positions, size_t count,
                    struct error *error)
{
    return reading->way == WAY_BATCHES ? take_batch(reading, positions, count, error)
                                       : take_file(reading, positions[0], error);
}
