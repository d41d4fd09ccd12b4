/* bench-reader: the one client behind every rate, so that a baseline is as lean as the stream.
 *
 *     bench-reader files|raw|tar ROOT LIST SIZE SECONDS
 *
 * LIST holds paths below ROOT, each ended by NUL. They are read in that order, one open each or in
 * batches through ROOT/.batchfs/ctl, until they run out or SECONDS pass. The output is one line:
 * samples, bytes, seconds.
 *
 * A SIZE above 0 says that the samples are those of synthetic.py, and a wrong one then fails the
 * run: each has that size, starts with the number in its base name and ends with its complement. */

#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    BATCH_SAMPLES = 128,
    READ_SIZE = 4 << 20,
    PIECE_SIZE = 16 << 20, /* larger samples pass through the buffer in pieces */
    BUFFER_SIZE = 2 * PIECE_SIZE,
    MANIFEST_SIZE = (BATCH_SAMPLES + 1) * PATH_MAX,
    TAR_BLOCK = 512,
    TAR_SIZE_FIELD = 124,
    TAR_TYPE_FIELD = 156,
};

struct sample {
    const char *path;
    uint64_t id;
};

/* A descriptor being read into the reused buffer. */
struct input {
    const char *name;
    int fd;
    size_t read_size;
    size_t taken;
    size_t filled;
};

struct client {
    int root;
    int ctl;
    char *buffer;
    char *manifest;
    uint64_t sample_size;
    double deadline;
    uint64_t samples;
    uint64_t bytes;
};

/* Returns false if time ran out inside a sample. */
typedef bool batch_reader(struct client *client, const struct sample *batch, size_t count);

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static size_t smaller(uint64_t a, uint64_t b)
{
    return (size_t)(a < b ? a : b);
}

static uint64_t load_u64(const char *bytes)
{
    uint64_t value;

    memcpy(&value, bytes, sizeof(value));
    return le64toh(value);
}

/* Page-aligned, zeroed and already faulted in, which keeps those faults out of the timing. */
static void *allocate(size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);

    if (memory == MAP_FAILED)
        err(1, "allocating %zu bytes", size);
    return memory;
}

static int open_at(int directory, const char *path, int flags)
{
    int fd = openat(directory, path, flags);

    if (fd < 0)
        err(1, "%s", path);
    return fd;
}

static uint64_t file_size(int fd, const char *path)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        err(1, "%s", path);
    return (uint64_t)status.st_size;
}

/* The next `size` bytes, at most PIECE_SIZE. They stay valid until the next call. */
static const char *take(char *buffer, struct input *input, size_t size)
{
    if (input->taken + size > BUFFER_SIZE) {
        memmove(buffer, buffer + input->taken, input->filled - input->taken);
        input->filled -= input->taken;
        input->taken = 0;
    }
    while (input->filled < input->taken + size) {
        size_t room = smaller(input->read_size, BUFFER_SIZE - input->filled);
        ssize_t got = read(input->fd, buffer + input->filled, room);

        if (got < 0)
            err(1, "%s", input->name);
        if (got == 0)
            errx(1, "%s: ends early", input->name);
        input->filled += (size_t)got;
    }
    input->taken += size;
    return buffer + input->taken - size;
}

static bool is_sample(const struct client *client, uint64_t id, const char *data, uint64_t size)
{
    return size == client->sample_size && load_u64(data) == id &&
           load_u64(data + size - sizeof(id)) == ~id;
}

static bool take_sample(struct client *client, struct input *input, const struct sample *sample,
                        uint64_t size)
{
    uint64_t left = size;

    for (; left > PIECE_SIZE; left -= PIECE_SIZE) {
        take(client->buffer, input, PIECE_SIZE);
        client->bytes += PIECE_SIZE;
        if (now() > client->deadline)
            return false;
    }
    const char *data = take(client->buffer, input, left);

    if (client->sample_size && !is_sample(client, sample->id, data, size))
        errx(1, "%s: wrong bytes", sample->path);
    client->bytes += left;
    client->samples++;
    return true;
}

static bool read_files(struct client *client, const struct sample *batch, size_t count)
{
    bool whole = true;

    for (size_t i = 0; whole && i < count; i++) {
        const char *path = batch[i].path;
        int fd = open_at(client->root, path, O_RDONLY);
        uint64_t size = client->sample_size ? client->sample_size : file_size(fd, path);
        struct input input = {.name = path, .fd = fd, .read_size = smaller(size, READ_SIZE)};

        whole = take_sample(client, &input, &batch[i], size);
        close(fd);
    }
    return whole;
}

/* The kernel pins all the pages that a read offers, so a known size bounds the offer. */
static size_t stream_read_size(const struct client *client)
{
    uint64_t framed_batch = (BATCH_SAMPLES + 1) * (client->sample_size + 2 * TAR_BLOCK);

    return client->sample_size ? smaller(framed_batch, READ_SIZE) : READ_SIZE;
}

static struct input request(struct client *client, const char *option, const struct sample *batch,
                            size_t count)
{
    char *end = stpcpy(client->manifest, option) + 1;

    for (size_t i = 0; i < count; i++)
        end = stpcpy(end, batch[i].path) + 1;
    for (const char *next = client->manifest; next < end;) {
        ssize_t written = write(client->ctl, next, (size_t)(end - next));

        if (written < 0)
            err(1, "writing a manifest");
        next += written;
    }
    return (struct input){
        .name = "batch stream", .fd = client->ctl, .read_size = stream_read_size(client)};
}

static bool read_raw(struct client *client, const struct sample *batch, size_t count)
{
    struct input input = request(client, "#format=raw", batch, count);
    const char *header = take(client->buffer, &input, 8);
    uint64_t sizes[BATCH_SAMPLES];

    if (memcmp(header, "BFS1", 4) != 0 || load_u64(header) >> 32 != count)
        errx(1, "%s: wrong header", input.name);
    for (size_t i = 0; i < count; i++)
        sizes[i] = load_u64(take(client->buffer, &input, sizeof(sizes[i])));
    for (size_t i = 0; i < count; i++) {
        if (!take_sample(client, &input, &batch[i], sizes[i]))
            return false;
    }
    return true;
}

/* Knows plain ustar members only, which is all that the benchmark's short names need. */
static bool read_tar(struct client *client, const struct sample *batch, size_t count)
{
    struct input input = request(client, "#format=tar", batch, count);

    for (size_t i = 0; i < count; i++) {
        const char *header = take(client->buffer, &input, TAR_BLOCK);

        if (header[TAR_TYPE_FIELD] != '0')
            errx(1, "%s: not a plain tar member", batch[i].path);
        uint64_t size = strtoull(header + TAR_SIZE_FIELD, NULL, 8);

        if (!take_sample(client, &input, &batch[i], size))
            return false;
        take(client->buffer, &input, -size % TAR_BLOCK);
    }
    take(client->buffer, &input, 2 * TAR_BLOCK);
    return true;
}

static struct sample *load_samples(const char *list, size_t *count)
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
        samples[i] = (struct sample){.path = path, .id = strtoull(basename(path), NULL, 10)};
    }
    return samples;
}

static batch_reader *find_reader(const char *mode)
{
    if (strcmp(mode, "files") == 0)
        return read_files;
    if (strcmp(mode, "raw") == 0)
        return read_raw;
    if (strcmp(mode, "tar") == 0)
        return read_tar;
    errx(2, "%s: unknown mode", mode);
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "usage: bench-reader files|raw|tar ROOT LIST SIZE SECONDS");

    batch_reader *read_batch = find_reader(argv[1]);
    size_t count;
    const struct sample *samples = load_samples(argv[3], &count);
    struct client client = {
        .root = open_at(AT_FDCWD, argv[2], O_PATH | O_DIRECTORY),
        .buffer = allocate(BUFFER_SIZE),
        .manifest = allocate(MANIFEST_SIZE),
        .sample_size = strtoull(argv[4], NULL, 10),
    };

    if (client.sample_size && (client.sample_size < 16 || client.sample_size > PIECE_SIZE))
        errx(2, "SIZE must be 0, or from 16 to %d", PIECE_SIZE);
    client.ctl = read_batch == read_files ? -1 : open_at(client.root, ".batchfs/ctl", O_RDWR);

    double start = now();

    client.deadline = start + strtod(argv[5], NULL);
    for (size_t done = 0; done < count; done += BATCH_SAMPLES) {
        size_t batch_size = smaller(BATCH_SAMPLES, count - done);

        if (!read_batch(&client, samples + done, batch_size) || now() > client.deadline)
            break;
    }
    printf("%" PRIu64 " %" PRIu64 " %.9f\n", client.samples, client.bytes, now() - start);
    return 0;
}
