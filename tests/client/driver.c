/* Calls libbatchfs for tests/e2e/support/library.py. Words on standard input, each ended by NUL,
 * name a call and its arguments. The answer is words too, and the bytes that were read. */
#include <batchfs.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_BATCHES = 256,
    RACERS = 4,
    LAPS = 20,
};

struct request {
    size_t count;
    char **paths;
    struct batchfs_range *ranges;
};

static struct batchfs *client;
static struct batchfs_batch *batches[MOST_BATCHES];

static char *take_word(void)
{
    char *word = NULL;
    size_t capacity = 0;
    if (getdelim(&word, &capacity, '\0', stdin) < 0)
        errx(2, "the input ends early");
    return word;
}

static long long take_number(void)
{
    char *word = take_word();
    long long number = strtoll(word, NULL, 10);
    free(word);
    return number;
}

static struct request take_request(void)
{
    struct request request = {.count = take_number()};
    request.paths = calloc(request.count + 1, sizeof(*request.paths));
    request.ranges = take_number() ? calloc(request.count + 1, sizeof(*request.ranges)) : NULL;
    for (size_t i = 0; i < request.count; i++) {
        request.paths[i] = take_word();
        if (request.ranges) {
            request.ranges[i].start = take_number();
            request.ranges[i].length = take_number();
        }
    }
    return request;
}

static void release_request(struct request *request)
{
    for (size_t i = 0; i < request->count; i++)
        free(request->paths[i]);
    free((void *)request->paths);
    free(request->ranges);
}

static int submit(const struct request *request, unsigned flags, struct batchfs_batch **batch)
{
    return batchfs_submit(client, (const char *const *)request->paths, request->ranges,
                          request->count, flags, batch);
}

static void answer(long long result)
{
    printf("%lld%c%s%c", result, 0, result < 0 ? batchfs_error() : "", 0);
}

static void call_open(void)
{
    unsigned flags = take_number();
    char *mountpoint = take_word();
    answer(batchfs_open(mountpoint, flags, &client));
    free(mountpoint);
}

/* It takes the place of the client that is open. An empty version stands for NULL. */
static void call_open_pinned(void)
{
    char *mountpoint = take_word();
    char *version = take_word();
    batchfs_close(client);
    answer(batchfs_open_pinned(mountpoint, *version ? version : NULL, 0, &client));
    free(version);
    free(mountpoint);
}

static void call_has_version(void)
{
    char *expected = take_word();
    const char *version = batchfs_pinned_version(client);
    answer(strcmp(version ? version : "none", expected) == 0);
    free(expected);
}

static void call_submit(void)
{
    struct batchfs_batch **batch = &batches[take_number()];
    unsigned flags = take_number();
    struct request request = take_request();
    answer(submit(&request, flags, batch));
    release_request(&request);
}

static void call_submit_manifest(void)
{
    struct batchfs_batch **batch = &batches[take_number()];
    unsigned flags = take_number();
    char *manifest = take_word();
    answer(batchfs_submit_manifest(client, manifest, strlen(manifest), flags, batch));
    free(manifest);
}

static void call_prefetch(void)
{
    unsigned flags = take_number();
    struct request request = take_request();
    answer(batchfs_prefetch(client, (const char *const *)request.paths, request.ranges,
                            request.count, flags));
    release_request(&request);
}

static void call_sample_count(void)
{
    answer((long long)batchfs_sample_count(batches[take_number()]));
}

static void call_sample_size(void)
{
    struct batchfs_batch *batch = batches[take_number()];
    answer(batchfs_sample_size(batch, take_number()));
}

static void call_batch_size(void)
{
    answer((long long)batchfs_batch_size(batches[take_number()]));
}

static void call_receive(void)
{
    struct batchfs_batch *batch = batches[take_number()];
    size_t capacity = take_number();
    size_t count = take_number();
    char *buffer = malloc(capacity);
    struct batchfs_sample *samples = calloc(count, sizeof(*samples));
    ssize_t received = batchfs_receive(batch, buffer, capacity, samples, count);
    answer(received);
    for (ssize_t i = 0; i < received; i++) {
        printf("%d%c%s%c%zu%c", samples[i].status, 0, samples[i].message, 0, samples[i].size, 0);
        if (samples[i].data)
            fwrite(samples[i].data, 1, samples[i].size, stdout);
    }
    free(samples);
    free(buffer);
}

static void call_read(void)
{
    struct batchfs_batch *batch = batches[take_number()];
    size_t size = take_number();
    char *buffer = malloc(size);
    ssize_t count = batchfs_read(batch, buffer, size);
    answer(count);
    fwrite(buffer, 1, count > 0 ? count : 0, stdout);
    free(buffer);
}

static void call_release(void)
{
    struct batchfs_batch **batch = &batches[take_number()];
    batchfs_release(*batch);
    *batch = NULL;
    answer(0);
}

static void call_direct_bytes(void)
{
    answer((long long)batchfs_direct_bytes(client));
}

/* The child takes the calls that follow, up to `exit`, which the parent answers. */
static void call_fork(void)
{
    int status = 0;
    if (fork() > 0)
        wait(&status);
    answer(status);
}

static void call_exit(void)
{
    _exit(0);
}

/* Returns the payloads, which must be the same on every lap. */
static void *run_laps(void *context)
{
    const struct request *request = context;
    struct batchfs_sample *samples = calloc(request->count, sizeof(*samples));
    char *kept = NULL;
    for (int lap = 0; lap < LAPS; lap++) {
        struct batchfs_batch *batch;
        if (submit(request, 0, &batch) < 0)
            errx(1, "%s", batchfs_error());
        size_t size = batchfs_batch_size(batch);
        char *buffer = malloc(size);
        if (batchfs_receive(batch, buffer, size, samples, request->count) < 0)
            errx(1, "%s", batchfs_error());
        if (kept && memcmp(kept, buffer, size) != 0)
            errx(1, "two laps differ");
        free(kept);
        kept = buffer;
        batchfs_release(batch);
    }
    free(samples);
    return kept;
}

/* Each thread reads a request of its own again and again. */
static void call_race(void)
{
    struct request requests[RACERS];
    size_t sizes[RACERS];
    pthread_t threads[RACERS];
    for (size_t i = 0; i < RACERS; i++) {
        sizes[i] = take_number();
        requests[i] = take_request();
    }
    for (size_t i = 0; i < RACERS; i++)
        pthread_create(&threads[i], NULL, run_laps, &requests[i]);
    answer(0);
    for (size_t i = 0; i < RACERS; i++) {
        void *payloads;
        pthread_join(threads[i], &payloads);
        fwrite(payloads, 1, sizes[i], stdout);
        free(payloads);
        release_request(&requests[i]);
    }
}

static const struct {
    const char *name;
    void (*run)(void);
} calls[] = {
    {"batch_size", call_batch_size},
    {"direct_bytes", call_direct_bytes},
    {"exit", call_exit},
    {"fork", call_fork},
    {"has_version", call_has_version},
    {"open", call_open},
    {"open_pinned", call_open_pinned},
    {"prefetch", call_prefetch},
    {"race", call_race},
    {"read", call_read},
    {"receive", call_receive},
    {"release", call_release},
    {"sample_count", call_sample_count},
    {"sample_size", call_sample_size},
    {"submit", call_submit},
    {"submit_manifest", call_submit_manifest},
};

int main(void)
{
    char *name = NULL;
    size_t capacity = 0;
    while (getdelim(&name, &capacity, '\0', stdin) > 0) {
        for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++) {
            if (strcmp(name, calls[i].name) == 0)
                calls[i].run();
        }
        fflush(stdout);
    }
    free(name);
    for (size_t i = 0; i < MOST_BATCHES; i++)
        batchfs_release(batches[i]);
    batchfs_close(client);
    return 0;
}
