/* bench-reader: one client for the stream and its baselines, so that they are equally lean.
 *
 *     bench-reader files|raw|tar|shards ROOT LIST SIZE SECONDS READERS
 *
 * LIST holds paths below ROOT. They are read in that order until they run out or SECONDS pass: one
 * open each, in batches through ROOT/.batchfs/ctl, or as whole tar shards of samples. Several
 * READERS take one path at a time each, and time no batches.
 *
 * A SIZE above 0 says that the samples are those of synthetic.py, and a wrong one then fails the
 * run. samples.h gives the check and the output. */

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "samples.h"

enum {
    MOST_READERS = 256,
    READ_SIZE = 4 << 20,
    PIECE_SIZE = 16 << 20, /* larger samples pass through the buffer in pieces */
    BUFFER_SIZE = 2 * PIECE_SIZE,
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
    struct tally tally;
};

/* Returns false if time ran out inside a sample. */
typedef bool batch_reader(struct client *client, const struct sample *batch, size_t count);

struct job {
    batch_reader *read_batch;
    const struct sample *samples;
    size_t count;
    atomic_size_t next;
};

struct reader {
    struct job *job;
    struct client client;
    pthread_t thread;
};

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

static bool take_sample(struct client *client, struct input *input, const struct sample *sample,
                        uint64_t size)
{
    uint64_t left = size;

    for (; left > PIECE_SIZE; left -= PIECE_SIZE) {
        take(client->buffer, input, PIECE_SIZE);
        client->tally.bytes += PIECE_SIZE;
        if (now() > client->deadline)
            return false;
    }
    const char *data = take(client->buffer, input, left);

    if (client->sample_size)
        check_sample(sample, client->sample_size, data, size);
    client->tally.bytes += left;
    client->tally.samples++;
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
    write_manifest(client->ctl, client->manifest, option, batch, count);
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
static bool take_member(struct client *client, struct input *input, const struct sample *sample,
                        const char *header)
{
    if (header[TAR_TYPE_FIELD] != '0')
        errx(1, "%s: not a plain tar member", sample->path);
    uint64_t size = strtoull(header + TAR_SIZE_FIELD, NULL, 8);

    if (!take_sample(client, input, sample, size))
        return false;
    take(client->buffer, input, -size % TAR_BLOCK);
    return true;
}

static bool read_tar(struct client *client, const struct sample *batch, size_t count)
{
    struct input input = request(client, "#format=tar", batch, count);

    for (size_t i = 0; i < count; i++) {
        if (!take_member(client, &input, &batch[i], take(client->buffer, &input, TAR_BLOCK)))
            return false;
    }
    take(client->buffer, &input, 2 * TAR_BLOCK);
    return true;
}

static bool read_shards(struct client *client, const struct sample *shards, size_t count)
{
    bool whole = true;

    for (size_t i = 0; whole && i < count; i++) {
        const char *path = shards[i].path, *header;
        int fd = open_at(client->root, path, O_RDONLY);
        struct input input = {.name = path, .fd = fd, .read_size = stream_read_size(client)};

        while (whole && *(header = take(client->buffer, &input, TAR_BLOCK))) {
            struct sample member = {.path = path, .id = sample_at(header).id};

            whole = take_member(client, &input, &member, header);
        }
        close(fd);
    }
    return whole;
}

static batch_reader *find_reader(const char *mode)
{
    if (strcmp(mode, "files") == 0)
        return read_files;
    if (strcmp(mode, "raw") == 0)
        return read_raw;
    if (strcmp(mode, "tar") == 0)
        return read_tar;
    if (strcmp(mode, "shards") == 0)
        return read_shards;
    errx(2, "%s: unknown mode", mode);
}

static void read_alone(struct job *job, struct client *client)
{
    double start = now();

    for (size_t done = 0; done < job->count && start <= client->deadline; done += BATCH_SAMPLES) {
        size_t batch_size = smaller(BATCH_SAMPLES, job->count - done);

        if (!job->read_batch(client, job->samples + done, batch_size))
            break;
        double end = now();

        client->tally.latencies[client->tally.batches++] = end - start;
        start = end;
    }
}

static void *read_share(void *argument)
{
    struct reader *reader = argument;
    struct job *job = reader->job;

    for (size_t i; (i = job->next++) < job->count && now() <= reader->client.deadline;)
        job->read_batch(&reader->client, job->samples + i, 1);
    return NULL;
}

static void read_together(struct job *job, struct client *client, size_t count)
{
    struct reader readers[MOST_READERS];

    for (size_t i = 0; i < count; i++) {
        readers[i] = (struct reader){.job = job, .client = *client};
        readers[i].client.buffer = malloc(BUFFER_SIZE);
        if (!readers[i].client.buffer ||
            pthread_create(&readers[i].thread, NULL, read_share, &readers[i]) != 0)
            errx(1, "cannot start reader %zu", i + 1);
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(readers[i].thread, NULL);
        client->tally.samples += readers[i].client.tally.samples;
        client->tally.bytes += readers[i].client.tally.bytes;
        free(readers[i].client.buffer);
    }
}

int main(int argc, char **argv)
{
    if (argc != 7)
        errx(2, "usage: bench-reader files|raw|tar|shards ROOT LIST SIZE SECONDS READERS");

    struct job job = {.read_batch = find_reader(argv[1])};

    job.samples = load_samples(argv[3], &job.count);
    size_t readers = strtoul(argv[6], NULL, 10);
    bool uses_ctl = job.read_batch == read_raw || job.read_batch == read_tar;
    struct client client = {
        .root = open_at(AT_FDCWD, argv[2], O_PATH | O_DIRECTORY),
        .buffer = allocate(BUFFER_SIZE),
        .manifest = allocate(MANIFEST_SIZE),
        .sample_size = strtoull(argv[4], NULL, 10),
        .tally = tally_for(job.count),
    };

    if (client.sample_size && (client.sample_size < 16 || client.sample_size > PIECE_SIZE))
        errx(2, "SIZE must be 0, or from 16 to %d", PIECE_SIZE);
    if (readers < 1 || readers > (uses_ctl ? 1 : MOST_READERS))
        errx(2, "READERS must be 1 for batches, and at most %d otherwise", MOST_READERS);
    client.ctl = uses_ctl ? open_at(client.root, ".batchfs/ctl", O_RDWR) : -1;

    double start = now();

    client.deadline = start + strtod(argv[5], NULL);
    if (readers == 1)
        read_alone(&job, &client);
    else
        read_together(&job, &client, readers);
    report(&client.tally, now() - start);
    return 0;
}
