#include "samples.h"

#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

uint64_t load_u64(const char *bytes)
{
    uint64_t value;

    memcpy(&value, bytes, sizeof(value));
    return le64toh(value);
}

void *allocate(size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);

    if (memory == MAP_FAILED)
        err(1, "allocating %zu bytes", size);
    return memory;
}

int open_at(int directory, const char *path, int flags)
{
    int fd = openat(directory, path, flags);

    if (fd < 0)
        err(1, "%s", path);
    return fd;
}

uint64_t file_size(int fd, const char *path)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        err(1, "%s", path);
    return (uint64_t)status.st_size;
}

struct sample sample_at(const char *path)
{
    return (struct sample){.path = path, .id = strtoull(basename(path), NULL, 10)};
}

struct sample *load_samples(const char *list, size_t *count)
{
    int fd = open_at(AT_FDCWD, list, O_RDONLY);
    size_t size = file_size(fd, list);
    const char *path = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);

    if (path == MAP_FAILED || path[size - 1] != '\0')
        errx(1, "%s: not a list of paths ended by NUL", list);
    close(fd);

    *count = 0;
    for (size_t i = 0; i < size; i++)
        *count += path[i] == '\0';
    struct sample *samples = allocate(*count * sizeof(*samples));

    for (size_t i = 0; i < *count; i++, path += strlen(path) + 1) {
        if (strlen(path) >= PATH_MAX)
            errx(1, "%s: path %zu is too long", list, i + 1);
        samples[i] = sample_at(path);
    }
    return samples;
}

void check_sample(const struct sample *sample, uint64_t wanted_size, const char *data,
                  uint64_t size)
{
    if (size != wanted_size || load_u64(data) != sample->id ||
        load_u64(data + size - sizeof(sample->id)) != ~sample->id)
        errx(1, "%s: wrong bytes", sample->path);
}

void write_manifest(int ctl, char *manifest, const char *option, const struct sample *batch,
                    size_t count)
{
    char *end = stpcpy(manifest, option) + 1;

    for (size_t i = 0; i < count; i++)
        end = stpcpy(end, batch[i].path) + 1;
    for (const char *next = manifest; next < end;) {
        ssize_t written = write(ctl, next, (size_t)(end - next));

        if (written < 0)
            err(1, "writing a manifest");
        next += written;
    }
}

/* Returns the number that is sent back, or 0. */
static double meet_the_others(void)
{
    char line[64];

    if (!getenv("BENCH_TOGETHER"))
        return 0;
    putchar('\n');
    fflush(stdout);
    return fgets(line, sizeof(line), stdin) ? strtod(line, NULL) : 0;
}

double begin(void)
{
    double start = meet_the_others();

    return start > 0 ? start : now();
}

struct tally tally_for(size_t count)
{
    return (struct tally){.latencies = allocate((count / BATCH_SAMPLES + 1) * sizeof(double))};
}

static int accelerator(void)
{
    const char *number = getenv("BENCH_ACCELERATOR");

    return number ? (int)strtol(number, NULL, 10) : -1;
}

bool hand_over_batch(void)
{
    int fd = accelerator();
    char byte = 0;

    return fd < 0 || (write(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 1);
}

void report(const struct tally *tally, double seconds)
{
    if (accelerator() >= 0)
        shutdown(accelerator(), SHUT_WR);
    printf("%" PRIu64 " %" PRIu64 " %.9f\n", tally->samples, tally->bytes, seconds);
    for (size_t i = 0; i < tally->batches; i++)
        printf("%.9f\n", tally->latencies[i]);
    meet_the_others();
}
