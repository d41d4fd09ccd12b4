/* bench-fetcher: the one HTTP client, for GETs of single samples, GetBatch and bare downloads.
 *
 *     bench-fetcher gets|getbatch|ranges URL LIST SIZE CONNECTIONS BATCHES
 *
 * `gets` asks for URL/PATH, signed if AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY hold keys.
 * `getbatch` asks URL for a streamed tar of each batch. For `ranges`, LIST holds PATH/FIRST-LAST,
 * and only the length of each reply is checked. Connections are kept alive, and a free one takes
 * the next request at once, unless that would put more than BATCHES batches under way.
 *
 * The samples are those of synthetic.py, whose paths need no escaping. Replies are checked as they
 * arrive and are not kept. samples.h gives the check and the output. */

#include <curl/curl.h>
#include <endian.h>
#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "samples.h"

enum {
    RECEIVE_SIZE = 512 << 10,
    REQUEST_SIZE = (BATCH_SAMPLES + 1) * (PATH_MAX + 16),
    TIMEOUT_SECONDS = 120,
};

enum way {
    GETS,
    GETBATCH,
    RANGES,
};

/* Where a reply holds its samples. */
struct framing {
    size_t samples;
    uint64_t header;
    uint64_t size;
    uint64_t stride;
    uint64_t trailer;
    char size_field[24];
};

struct connection {
    CURL *curl;
    const struct framing *framing;
    char *request;
    const struct sample *samples; /* NULL while it is free */
    size_t count;
    uint64_t expected;
    uint64_t received;
};

struct fetcher {
    enum way way;
    const char *url;
    struct framing framing;
    const struct sample *samples;
    size_t count;
    size_t asked;
    size_t *outstanding; /* for each batch, the samples that have not come */
    size_t free_batches;
    struct connection *connections;
    size_t connection_count;
    CURLM *multi;
    struct curl_slist *headers;
    struct tally tally;
};

struct chunk {
    const char *data;
    uint64_t start;
    uint64_t end;
};

/* Whether the chunk agrees with bytes that belong at `offset`, as far as it covers them. */
static bool agrees(struct chunk chunk, uint64_t offset, const void *bytes, size_t size)
{
    uint64_t start = offset > chunk.start ? offset : chunk.start;
    uint64_t end = smaller(offset + size, chunk.end);

    return start >= end || memcmp(chunk.data + (start - chunk.start),
                                  (const char *)bytes + (start - offset), end - start) == 0;
}

static size_t receive(char *data, size_t unit, size_t size, void *argument)
{
    struct connection *connection = argument;
    const struct framing *framing = connection->framing;
    struct chunk chunk = {data, connection->received, connection->received + unit * size};
    long status;

    curl_easy_getinfo(connection->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200)
        errx(1, "%s: status %ld: %.*s", connection->samples->path, status, (int)size, data);
    for (size_t i = chunk.start / framing->stride;
         i < connection->count && i * framing->stride < chunk.end; i++) {
        uint64_t member = i * framing->stride, start = member + framing->header;
        uint64_t head = htole64(connection->samples[i].id), tail = ~head;

        if (!agrees(chunk, member + TAR_SIZE_FIELD, framing->size_field,
                    strlen(framing->size_field)) ||
            !agrees(chunk, start, &head, sizeof(head)) ||
            !agrees(chunk, start + framing->size - sizeof(tail), &tail, sizeof(tail)))
            errx(1, "%s: wrong bytes", connection->samples[i].path);
    }
    connection->received = chunk.end;
    return size;
}

static size_t discard(char *data, size_t unit, size_t size, void *argument)
{
    struct connection *connection = argument;

    (void)data;
    connection->received += unit * size;
    return size;
}

static struct framing framing_of(bool batched, uint64_t size)
{
    struct framing framing = {.samples = 1, .size = size, .stride = size};

    if (batched) {
        framing.samples = BATCH_SAMPLES;
        framing.header = TAR_BLOCK;
        framing.stride = member_size(size);
        framing.trailer = 2 * TAR_BLOCK;
        snprintf(framing.size_field, sizeof(framing.size_field), "%011" PRIo64, size);
    }
    return framing;
}

static void prepare(struct fetcher *fetcher, struct connection *connection)
{
    CURL *curl = curl_easy_init();

    if (!curl)
        errx(1, "cannot start libcurl");
    *connection = (struct connection){
        .curl = curl, .framing = &fetcher->framing, .request = allocate(REQUEST_SIZE)};
    curl_easy_setopt(curl, CURLOPT_PRIVATE, connection);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, fetcher->way == RANGES ? discard : receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, connection);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_SIZE);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, fetcher->headers);
    if (fetcher->way == GETBATCH) {
        curl_easy_setopt(curl, CURLOPT_URL, fetcher->url);
        curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "GET");
    } else if (getenv("AWS_ACCESS_KEY_ID")) {
        curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, "aws:amz:us-east-1:s3");
        curl_easy_setopt(curl, CURLOPT_USERNAME, getenv("AWS_ACCESS_KEY_ID"));
        curl_easy_setopt(curl, CURLOPT_PASSWORD, getenv("AWS_SECRET_ACCESS_KEY"));
    }
}

static void word_range(const struct fetcher *fetcher, struct connection *connection)
{
    const char *path = connection->samples->path, *range = basename(path);
    const char *dash = strchr(range, '-');

    if (range == path || !dash)
        errx(1, "%s: not a range of an object", path);
    snprintf(connection->request, REQUEST_SIZE, "%s/%.*s", fetcher->url, (int)(range - 1 - path),
             path);
    curl_easy_setopt(connection->curl, CURLOPT_URL, connection->request);
    curl_easy_setopt(connection->curl, CURLOPT_RANGE, range);
    connection->expected = strtoull(dash + 1, NULL, 10) + 1 - strtoull(range, NULL, 10);
}

static void word_request(const struct fetcher *fetcher, struct connection *connection)
{
    if (fetcher->way == RANGES) {
        word_range(fetcher, connection);
        return;
    }
    connection->expected = connection->count * fetcher->framing.stride + fetcher->framing.trailer;
    if (fetcher->way == GETS) {
        snprintf(connection->request, REQUEST_SIZE, "%s/%s", fetcher->url,
                 connection->samples->path);
        curl_easy_setopt(connection->curl, CURLOPT_URL, connection->request);
        return;
    }
    char *end = stpcpy(connection->request, "{\"strm\":true,\"mime\":\".tar\",\"in\":[");

    for (size_t i = 0; i < connection->count; i++)
        end += sprintf(end, "{\"objname\":\"%s\"},", connection->samples[i].path);
    stpcpy(end - 1, "]}");
    curl_easy_setopt(connection->curl, CURLOPT_POSTFIELDS, connection->request);
}

static void ask(struct fetcher *fetcher, struct connection *connection)
{
    size_t left = fetcher->count - fetcher->asked, batch = fetcher->asked / BATCH_SAMPLES;

    if (connection->samples || left == 0)
        return;
    if (fetcher->asked % BATCH_SAMPLES == 0) {
        if (fetcher->free_batches == 0)
            return;
        fetcher->free_batches--;
        fetcher->outstanding[batch] = smaller(left, BATCH_SAMPLES);
        fetcher->tally.latencies[batch] = -now();
    }
    connection->samples = fetcher->samples + fetcher->asked;
    connection->count = smaller(left, fetcher->framing.samples);
    connection->received = 0;
    fetcher->asked += connection->count;
    word_request(fetcher, connection);
    curl_multi_add_handle(fetcher->multi, connection->curl);
}

static void finish(struct fetcher *fetcher, CURL *curl, CURLcode result)
{
    const struct framing *framing = &fetcher->framing;
    struct connection *connection;

    curl_easy_getinfo(curl, CURLINFO_PRIVATE, &connection);
    if (result != CURLE_OK)
        errx(1, "%s: %s", connection->samples->path, curl_easy_strerror(result));
    if (connection->received != connection->expected)
        errx(1, "%s: a reply of the wrong length", connection->samples->path);
    size_t batch = (size_t)(connection->samples - fetcher->samples) / BATCH_SAMPLES;

    fetcher->tally.samples += connection->count;
    fetcher->tally.bytes += connection->count * framing->size;
    fetcher->outstanding[batch] -= connection->count;
    if (fetcher->outstanding[batch] == 0) {
        fetcher->tally.latencies[batch] += now();
        fetcher->tally.batches++;
        fetcher->free_batches++;
        if (!hand_over_batch())
            fetcher->count = fetcher->asked;
    }
    connection->samples = NULL;
    curl_multi_remove_handle(fetcher->multi, curl);
}

static void fetch_all(struct fetcher *fetcher)
{
    while (fetcher->tally.samples < fetcher->count) {
        int unused;

        for (size_t i = 0; i < fetcher->connection_count; i++)
            ask(fetcher, &fetcher->connections[i]);
        if (curl_multi_poll(fetcher->multi, NULL, 0, 1000, NULL) != CURLM_OK ||
            curl_multi_perform(fetcher->multi, &unused) != CURLM_OK)
            errx(1, "libcurl failed");
        for (CURLMsg *done; (done = curl_multi_info_read(fetcher->multi, &unused));)
            finish(fetcher, done->easy_handle, done->data.result);
    }
}

static enum way find_way(const char *name)
{
    if (strcmp(name, "gets") == 0)
        return GETS;
    if (strcmp(name, "getbatch") == 0)
        return GETBATCH;
    if (strcmp(name, "ranges") == 0)
        return RANGES;
    errx(2, "%s: unknown way", name);
}

int main(int argc, char **argv)
{
    if (argc != 7)
        errx(2, "usage: bench-fetcher gets|getbatch|ranges URL LIST SIZE CONNECTIONS BATCHES");

    enum way way = find_way(argv[1]);
    bool batched = way == GETBATCH;
    struct fetcher fetcher = {
        .way = way,
        .url = argv[2],
        .framing = framing_of(batched, strtoull(argv[4], NULL, 10)),
        .connection_count = strtoul(argv[5], NULL, 10),
        .free_batches = strtoul(argv[6], NULL, 10),
        .multi = curl_multi_init(),
        .headers = curl_slist_append(NULL, batched ? "Content-Type: application/json"
                                                   : "x-amz-content-sha256: UNSIGNED-PAYLOAD"),
    };

    if (fetcher.framing.size < 16 || fetcher.connection_count == 0 || fetcher.free_batches == 0)
        errx(2, "SIZE must be at least 16, and CONNECTIONS and BATCHES at least 1");
    fetcher.samples = load_samples(argv[3], &fetcher.count);
    fetcher.tally = tally_for(fetcher.count);
    fetcher.outstanding = allocate((fetcher.count / BATCH_SAMPLES + 1) * sizeof(size_t));
    fetcher.connections = allocate(fetcher.connection_count * sizeof(struct connection));
    curl_multi_setopt(fetcher.multi, CURLMOPT_MAXCONNECTS, (long)fetcher.connection_count);
    for (size_t i = 0; i < fetcher.connection_count; i++)
        prepare(&fetcher, &fetcher.connections[i]);

    double start = begin();

    fetch_all(&fetcher);
    report(&fetcher.tally, now() - start);
    for (size_t i = 0; i < fetcher.connection_count; i++)
        curl_easy_cleanup(fetcher.connections[i].curl);
    curl_multi_cleanup(fetcher.multi);
    curl_slist_free_all(fetcher.headers);
    return 0;
}
