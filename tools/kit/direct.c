/* bench-direct: reads samples into one buffer, through libbatchfs or as loose files.
 *
 *     bench-direct direct|no-threads|stream|files ROOT LIST SIZE ROOM
 *
 * The buffer has ROOM for that many samples, and is filled again and again. One batch is in flight
 * at a time. `direct` and `no-threads` fail if a byte came through the mount, unless samples are
 * so small that the library prefers that. samples.h gives the check and the output. */

#include <batchfs.h>
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "samples.h"

enum {
    SMALLEST_DIRECT = 16 << 10
};

struct client {
    struct batchfs *library; /* NULL for loose files */
    int root;
    size_t sample_size;
    size_t room;
    char *buffer;
};

static void read_files(const struct client *client, const struct sample *batch, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char *place = client->buffer + i % client->room * client->sample_size;
        int fd = open_at(client->root, batch[i].path, O_RDONLY);
        ssize_t size = read(fd, place, client->sample_size);

        if (size < 0)
            err(1, "%s", batch[i].path);
        check_sample(&batch[i], client->sample_size, place, (uint64_t)size);
        close(fd);
    }
}

static void receive(const struct client *client, const struct sample *batch, size_t count)
{
    const char *paths[BATCH_SAMPLES] = {0};
    struct batchfs_sample samples[BATCH_SAMPLES];
    struct batchfs_batch *submitted;

    for (size_t i = 0; i < count; i++)
        paths[i] = batch[i].path;
    if (batchfs_submit(client->library, paths, NULL, count, 0, &submitted) < 0)
        errx(1, "%s", batchfs_error());
    for (size_t done = 0; done < count;) {
        ssize_t got = batchfs_receive(submitted, client->buffer, client->room * client->sample_size,
                                      samples, count - done);

        if (got <= 0)
            errx(1, "%s", got < 0 ? batchfs_error() : "a batch ends early");
        for (ssize_t i = 0; i < got; i++)
            check_sample(&batch[done++], client->sample_size, samples[i].data, samples[i].size);
    }
    batchfs_release(submitted);
}

static unsigned flags_of(const char *mode)
{
    if (strcmp(mode, "no-threads") == 0)
        return BATCHFS_NO_THREADS;
    return strcmp(mode, "stream") == 0 ? BATCHFS_NO_DIRECT : 0;
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "usage: bench-direct direct|no-threads|stream|files ROOT LIST SIZE ROOM");

    bool files = strcmp(argv[1], "files") == 0;
    unsigned flags = flags_of(argv[1]);
    size_t count;
    const struct sample *samples = load_samples(argv[3], &count);
    struct client client = {
        .root = open_at(AT_FDCWD, argv[2], O_PATH | O_DIRECTORY),
        .sample_size = strtoull(argv[4], NULL, 10),
        .room = smaller(strtoull(argv[5], NULL, 10), count),
    };

    if (client.sample_size < 16 || client.room == 0)
        errx(2, "SIZE must be at least 16, and ROOM at least 1");
    client.buffer = allocate(client.room * client.sample_size);
    if (!files && batchfs_open(argv[2], flags, &client.library) < 0)
        errx(1, "%s", batchfs_error());

    double start = now();

    for (size_t done = 0; done < count; done += BATCH_SAMPLES)
        (files ? read_files : receive)(&client, samples + done,
                                       smaller(BATCH_SAMPLES, count - done));
    struct tally tally = {.samples = count, .bytes = count * client.sample_size};

    report(&tally, now() - start);
    if (!files && flags != BATCHFS_NO_DIRECT && client.sample_size >= SMALLEST_DIRECT &&
        batchfs_direct_bytes(client.library) < tally.bytes)
        errx(1, "%s: not every byte was read directly", argv[2]);
    batchfs_close(client.library);
    return 0;
}
