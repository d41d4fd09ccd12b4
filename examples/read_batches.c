/* Reads the files that standard input names, in batches, with the next batch always in flight.
 *
 *     cc read_batches.c $(pkg-config --cflags --libs batchfs) -o read-batches
 *     shuf /mnt/data/.batchfs/list | ./read-batches /mnt/data
 */
#include <batchfs.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH_SIZE = 128,
    LINE_SIZE = 4100,
};

/* Returns NULL once the names run out. */
static struct batchfs_batch *submit_next(struct batchfs *client)
{
    static char lines[BATCH_SIZE][LINE_SIZE];
    const char *paths[BATCH_SIZE];
    size_t count = 0;
    for (; count < BATCH_SIZE && fgets(lines[count], LINE_SIZE, stdin); count++) {
        lines[count][strcspn(lines[count], "\n")] = '\0';
        paths[count] = lines[count];
    }
    struct batchfs_batch *batch = NULL;
    if (count > 0 && batchfs_submit(client, paths, NULL, count, BATCHFS_CONTINUE, &batch) < 0)
        errx(1, "%s", batchfs_error());
    return batch;
}

static void consume(struct batchfs_batch *batch)
{
    /* A loader would keep one buffer, perhaps of pinned memory. */
    size_t size = batchfs_batch_size(batch);
    void *buffer = malloc(size + 1);
    if (!buffer)
        err(1, "%zu bytes", size);
    struct batchfs_sample samples[BATCH_SIZE];
    ssize_t count = batchfs_receive(batch, buffer, size, samples, BATCH_SIZE);
    if (count < 0)
        errx(1, "%s", batchfs_error());

    for (ssize_t i = 0; i < count; i++) {
        if (samples[i].status < 0)
            warnx("%s", samples[i].message);
    }
    printf("%zd files, %zu bytes\n", count, size);
    free(buffer);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: read-batches MOUNTPOINT <LIST");
    struct batchfs *client;
    if (batchfs_open(argv[1], 0, &client) < 0)
        errx(1, "%s", batchfs_error());

    for (struct batchfs_batch *batch = submit_next(client); batch;) {
        struct batchfs_batch *next = submit_next(client);
        consume(batch);
        batchfs_release(batch);
        batch = next;
    }
    batchfs_close(client);
    return 0;
}
