/* bench-loader: one worker of a data loader. It fills a buffer with a batch, checks every sample,
 * and goes on to the next batch, until LIST runs out or SECONDS pass.
 *
 *     bench-loader WAY ROOT LIST SIZE SECONDS once|again THREADS
 *
 *     stream    writes a manifest to ROOT/.batchfs/ctl, and reads its raw stream
 *     library   receives through libbatchfs, with the next batch submitted already
 *     files     opens, reads and closes each sample
 *     table     makes one pread for each; LIST holds SHARD/OFFSET/NUMBER
 *     shards    reads tars from start to end; LIST holds a tar's path once for each of its samples
 *     ready     reads as much as a stream has from bench-ready's file, ROOT/ready
 *
 * `again` starts the list over when it ends. THREADS share each batch of `files` or `table`.
 * samples.h gives the check and the output. */

#include <batchfs.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "samples.h"

enum {
    MOST_SHARDS = 4096,
    MOST_SAMPLES = 1 << 26, /* in one run */
    RAW_HEADER = 8,
    PAGE = 4096,
};

struct batch {
    const struct sample *samples;
    size_t count;
};

struct place {
    int fd;
    off_t offset;
};

struct loader {
    const struct way *way;
    const char *root_path;
    int root;
    struct batch all;
    size_t size;
    char *buffer;
    struct batch current;
    struct batch next;

    int stream;
    const char *shard; /* that `stream` reads, if any */
    char *manifest;
    struct batchfs *library;
    struct batchfs_batch *ahead;
    struct place *places; /* one for each of `all` */

    unsigned threads;
    pthread_barrier_t barrier;
    atomic_size_t taken;
};

struct way {
    const char *name;
    void (*prepare)(struct loader *loader); /* before the clock starts */
    void (*read_batch)(struct loader *loader);
    /* For read_each: reads one sample, and returns as read(2) does. */
    ssize_t (*read_one)(const struct loader *loader, const struct sample *sample, char *data);
};

static void read_exactly(int fd, char *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(fd, data + done, size - done);

        if (got < 0)
            err(1, "reading a batch");
        if (got == 0)
            errx(1, "a batch ends early");
        done += (size_t)got;
    }
}

/* Returns where the samples start. */
static const char *read_framed(struct loader *loader)
{
    size_t framing = RAW_HEADER + loader->current.count * sizeof(uint64_t);

    read_exactly(loader->stream, loader->buffer, framing + loader->current.count * loader->size);
    return loader->buffer + framing;
}

static void open_ctl(struct loader *loader)
{
    loader->stream = open_at(loader->root, ".batchfs/ctl", O_RDWR);
    loader->manifest = allocate(MANIFEST_SIZE);
}

static void read_stream(struct loader *loader)
{
    struct batch batch = loader->current;

    write_manifest(loader->stream, loader->manifest, "#format=raw", batch.samples, batch.count);
    const char *data = read_framed(loader), *sizes = loader->buffer + RAW_HEADER;

    for (size_t i = 0; i < batch.count; i++)
        check_sample(&batch.samples[i], loader->size, data + i * loader->size,
                     load_u64(sizes + i * sizeof(uint64_t)));
}

static void turn_to_shard(struct loader *loader, const char *path)
{
    if (loader->shard && strcmp(loader->shard, path) == 0)
        return;
    if (loader->shard)
        close(loader->stream);
    loader->stream = open_at(loader->root, path, O_RDONLY);
    loader->shard = path;
}

/* Knows plain ustar members only, which is all that the benchmark's short names need. */
static void read_members(struct loader *loader)
{
    struct batch batch = loader->current;
    size_t stride = member_size(loader->size);

    for (size_t first = 0, end = 0; first < batch.count; first = end) {
        turn_to_shard(loader, batch.samples[first].path);
        while (end < batch.count && strcmp(batch.samples[end].path, loader->shard) == 0)
            end++;
        read_exactly(loader->stream, loader->buffer + first * stride, (end - first) * stride);
    }
    for (size_t i = 0; i < batch.count; i++) {
        const char *header = loader->buffer + i * stride;
        struct sample member = sample_at(header);

        check_sample(&member, loader->size, header + TAR_BLOCK,
                     strtoull(header + TAR_SIZE_FIELD, NULL, 8));
    }
}

static void open_ready(struct loader *loader)
{
    loader->stream = open_at(loader->root, "ready", O_RDONLY);
}

static void read_ready(struct loader *loader)
{
    const struct sample only = {.path = "ready"};

    lseek(loader->stream, 0, SEEK_SET);
    read_framed(loader);
    for (size_t i = 0; i < loader->current.count; i++)
        check_sample(&only, loader->size, loader->buffer + i * loader->size, loader->size);
}

static void open_library(struct loader *loader)
{
    if (batchfs_open(loader->root_path, 0, &loader->library) < 0)
        errx(1, "%s", batchfs_error());
}

static struct batchfs_batch *submit(const struct loader *loader, struct batch batch)
{
    const char *paths[BATCH_SAMPLES] = {0};
    struct batchfs_batch *submitted = NULL;

    for (size_t i = 0; i < batch.count; i++)
        paths[i] = batch.samples[i].path;
    if (batch.count && batchfs_submit(loader->library, paths, NULL, batch.count, 0, &submitted) < 0)
        errx(1, "%s", batchfs_error());
    return submitted;
}

static void receive(struct loader *loader)
{
    struct batch batch = loader->current;
    struct batchfs_batch *submitted = loader->ahead ? loader->ahead : submit(loader, batch);
    struct batchfs_sample samples[BATCH_SAMPLES];

    loader->ahead = submit(loader, loader->next);
    ssize_t got = batchfs_receive(submitted, loader->buffer, batch.count * loader->size, samples,
                                  batch.count);

    if (got != (ssize_t)batch.count)
        errx(1, "%s", got < 0 ? batchfs_error() : "a batch ends early");
    for (size_t i = 0; i < batch.count; i++)
        check_sample(&batch.samples[i], loader->size, samples[i].data, samples[i].size);
    batchfs_release(submitted);
}

static ssize_t read_file(const struct loader *loader, const struct sample *sample, char *data)
{
    int fd = open_at(loader->root, sample->path, O_RDONLY);
    ssize_t size = read(fd, data, loader->size);

    close(fd);
    return size;
}

static void build_table(struct loader *loader)
{
    int shards[MOST_SHARDS] = {0};

    loader->places = allocate(loader->all.count * sizeof(*loader->places));
    for (size_t i = 0; i < loader->all.count; i++) {
        const char *path = loader->all.samples[i].path, *slash = strchr(path, '/');
        size_t shard = strtoul(path + strcspn(path, "0123456789"), NULL, 10);

        if (!slash || shard >= MOST_SHARDS)
            errx(1, "%s: not a place in one of %d shards", path, MOST_SHARDS);
        if (!shards[shard]) {
            char *name = strndup(path, (size_t)(slash - path));

            if (!name)
                err(1, "%s", path);
            shards[shard] = open_at(loader->root, name, O_RDONLY);
            posix_fadvise(shards[shard], 0, 0, POSIX_FADV_RANDOM);
            free(name);
        }
        loader->places[i] = (struct place){shards[shard], strtoll(slash + 1, NULL, 10)};
    }
}

static ssize_t read_place(const struct loader *loader, const struct sample *sample, char *data)
{
    struct place place = loader->places[sample - loader->all.samples];

    return pread(place.fd, data, loader->size, place.offset);
}

static void read_at(struct loader *loader, size_t position)
{
    const struct sample *sample = &loader->current.samples[position];
    char *data = loader->buffer + position * loader->size;
    ssize_t size = loader->way->read_one(loader, sample, data);

    if (size < 0)
        err(1, "%s", sample->path);
    check_sample(sample, loader->size, data, (uint64_t)size);
}

static void read_share(struct loader *loader)
{
    pthread_barrier_wait(&loader->barrier);
    for (size_t i; (i = loader->taken++) < loader->current.count;)
        read_at(loader, i);
    pthread_barrier_wait(&loader->barrier);
}

static void *help(void *loader)
{
    for (;;)
        read_share(loader);
    return NULL;
}

static void read_each(struct loader *loader)
{
    if (loader->threads > 1) {
        loader->taken = 0;
        read_share(loader);
        return;
    }
    for (size_t i = 0; i < loader->current.count; i++)
        read_at(loader, i);
}

static void start_helpers(struct loader *loader)
{
    pthread_barrier_init(&loader->barrier, NULL, loader->threads);
    for (unsigned i = 1; i < loader->threads; i++) {
        pthread_t thread;

        if (pthread_create(&thread, NULL, help, loader) != 0)
            errx(1, "cannot start thread %u", i + 1);
    }
}

static const struct way *find_way(const char *name)
{
    static const struct way ways[] = {
        {.name = "stream", .prepare = open_ctl, .read_batch = read_stream},
        {.name = "library", .prepare = open_library, .read_batch = receive},
        {.name = "files", .read_batch = read_each, .read_one = read_file},
        {.name = "table", .prepare = build_table, .read_batch = read_each, .read_one = read_place},
        {.name = "shards", .read_batch = read_members},
        {.name = "ready", .prepare = open_ready, .read_batch = read_ready},
    };

    for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
        if (strcmp(ways[i].name, name) == 0)
            return &ways[i];
    }
    errx(2, "%s: unknown way", name);
}

static struct batch batch_from(struct batch all, const struct sample *first, bool again)
{
    const struct sample *end = all.samples + all.count;

    if (first == end && again)
        first = all.samples;
    return (struct batch){first, smaller((size_t)(end - first), BATCH_SAMPLES)};
}

static void run(struct loader *loader, double seconds, bool again)
{
    struct tally tally = tally_for(again ? MOST_SAMPLES : loader->all.count);
    double start = begin(), last = start;

    loader->next = batch_from(loader->all, loader->all.samples, again);
    do {
        struct batch batch = loader->current = loader->next;

        loader->next = batch_from(loader->all, batch.samples + batch.count, again);
        loader->way->read_batch(loader);
        double end = now();

        tally.latencies[tally.batches++] = end - last;
        tally.samples += batch.count;
        last = end;
    } while (hand_over_batch() && loader->next.count && last - start < seconds &&
             tally.batches < MOST_SAMPLES / BATCH_SAMPLES);
    tally.bytes = tally.samples * loader->size;
    report(&tally, last - start);
}

int main(int argc, char **argv)
{
    static struct loader loader; /* The helpers outlive this function. */

    if (argc != 8)
        errx(2, "usage: bench-loader WAY ROOT LIST SIZE SECONDS once|again THREADS");
    loader.way = find_way(argv[1]);
    loader.root_path = argv[2];
    loader.root = open_at(AT_FDCWD, argv[2], O_PATH | O_DIRECTORY);
    loader.all.samples = load_samples(argv[3], &loader.all.count);
    loader.size = strtoull(argv[4], NULL, 10);
    loader.threads = loader.way->read_one ? (unsigned)strtoul(argv[7], NULL, 10) : 1;
    if (loader.size < 16 || loader.threads < 1 || loader.threads > BATCH_SAMPLES)
        errx(2, "SIZE must be at least 16, and THREADS from 1 to %d", BATCH_SAMPLES);
    loader.buffer =
        allocate(smaller(loader.all.count, BATCH_SAMPLES) * member_size(loader.size) + PAGE);
    if (loader.way->prepare)
        loader.way->prepare(&loader);
    start_helpers(&loader);

    run(&loader, strtod(argv[5], NULL), strcmp(argv[6], "again") == 0);
    batchfs_release(loader.ahead);
    batchfs_close(loader.library);
    return 0;
}
