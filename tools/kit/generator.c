/* bench-generator: an S3 server on loopback whose shards are worked out as they are asked for.
 *
 *     bench-generator PORT FOLDER SHARDS PER_SHARD SAMPLE_SIZE DELAY_MS
 *
 * Every bucket holds the same shards, with the names and the first and last 8 bytes that
 * synthetic.py gives its samples. Whatever is put there is kept in FOLDER. Each request is held for
 * DELAY_MS, and no signature is checked.
 *
 * It prints its port, which is a free one if PORT is 0. It answers each line of standard input with
 * its counts (requests; bytes sent of shards, and of other objects; bytes received), after taking a
 * number on that line for the new count of shards. It exits when that input ends. */

#include <arpa/inet.h>
#include <dirent.h>
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHARD_NAME "shard-%06" PRIu64 ".tar"
#define SHARD_TAG "\"generated\""
#define UNFINISHED "+unfinished"

enum {
    BLOCK = 512,
    CHECKSUM_AT = 148,
    CLASSES = 100,
    PAGE_KEYS = 1000,
    SEND_SIZE = 128 << 10,
    TAG_SIZE = 64,
};

static struct {
    _Atomic uint64_t shard_count;
    uint64_t per_shard;
    uint64_t sample_size;
    uint64_t member_size;
    uint64_t shard_size;
    unsigned delay_ms;
    char *blank_member; /* with zeroes for every digit of its name */
    unsigned blank_sum;

    pthread_mutex_t mutex;
    char **keys; /* of the objects that were put, in order */
    size_t key_count;

    _Atomic uint64_t requests, shard_bytes, stored_bytes, received_bytes;
} store = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void *need(void *allocated)
{
    if (!allocated)
        err(1, "out of memory");
    return allocated;
}

/* Shards. */

static void make_blank_member(void)
{
    char *member = store.blank_member = need(calloc(1, store.member_size));
    snprintf(member, 100, "class-000/000000000.bin");
    snprintf(member + 100, 48, "0000644%c0000000%c0000000%c%011" PRIo64, 0, 0, 0,
             store.sample_size);
    snprintf(member + 136, 22, "00000000000%c        0", 0);
    snprintf(member + 257, 9, "ustar%c00", 0);
    for (size_t i = 0; i < BLOCK; i++)
        store.blank_sum += (unsigned char)member[i];
    for (uint64_t i = 0; i < store.sample_size; i++)
        member[BLOCK + i] = (char)(random() >> 8);
}

/* Returns the sum of the digits. */
static unsigned put_digits(char *field, size_t width, uint64_t number, unsigned base)
{
    unsigned sum = 0;
    for (; width > 0; number /= base) {
        field[--width] = (char)('0' + number % base);
        sum += number % base;
    }
    return sum;
}

static void write_member(char *member, uint64_t sample)
{
    memcpy(member, store.blank_member, store.member_size);
    unsigned sum = store.blank_sum + put_digits(member + 6, 3, sample % CLASSES, 10) +
                   put_digits(member + 10, 9, sample, 10);
    put_digits(member + CHECKSUM_AT, 6, sum, 8);
    member[CHECKSUM_AT + 6] = '\0';
    uint64_t ends[] = {htole64(sample), htole64(~sample)};
    memcpy(member + BLOCK, &ends[0], sizeof(*ends));
    memcpy(member + BLOCK + store.sample_size - sizeof(*ends), &ends[1], sizeof(*ends));
}

struct shard_range {
    uint64_t shard;
    uint64_t first;
    uint64_t end;
    char member[];
};

static ssize_t generate(void *context, uint64_t position, char *output, size_t most)
{
    struct shard_range *range = context;
    uint64_t start = range->first + position;
    uint64_t size = range->end - start < most ? range->end - start : most;
    for (uint64_t done = 0, step; done < size; done += step) {
        uint64_t number = (start + done) / store.member_size;
        uint64_t skipped = (start + done) % store.member_size;
        uint64_t sample = range->shard * store.per_shard + number;
        step =
            store.member_size - skipped < size - done ? store.member_size - skipped : size - done;
        if (number >= store.per_shard) {
            memset(output + done, 0, step);
        } else if (step == store.member_size) {
            write_member(output + done, sample);
        } else {
            write_member(range->member, sample);
            memcpy(output + done, range->member + skipped, step);
        }
    }
    store.shard_bytes += size;
    return (ssize_t)size;
}

static bool is_shard(const char *key, uint64_t *shard)
{
    char name[NAME_MAX];
    *shard = strtoull(key + strcspn(key, "0123456789"), NULL, 10);
    snprintf(name, sizeof(name), SHARD_NAME, *shard);
    return *shard < store.shard_count && strcmp(name, key) == 0;
}

/* Objects that were put. Each is a file, whose name has a plus for each slash of its key. */

struct name {
    char text[NAME_MAX + 1];
};

static struct name swapped(const char *text, char from, char to)
{
    struct name name;
    snprintf(name.text, sizeof(name.text), "%s", text);
    for (char *found = name.text; (found = strchr(found, from));)
        *found = to;
    return name;
}

static void describe(const struct stat *status, char tag[TAG_SIZE])
{
    snprintf(tag, TAG_SIZE, "\"%jx-%jx-%lx\"", (uintmax_t)status->st_ino,
             (uintmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
}

static size_t first_key_from(const char *key)
{
    size_t low = 0;
    for (size_t past = store.key_count; low < past;) {
        size_t middle = low + (past - low) / 2;
        if (strcmp(store.keys[middle], key) < 0)
            low = middle + 1;
        else
            past = middle;
    }
    return low;
}

static void set_listed(const char *key, bool is_listed)
{
    size_t at = first_key_from(key);
    if ((at < store.key_count && strcmp(store.keys[at], key) == 0) == is_listed)
        return;
    if (is_listed) {
        store.keys = need(reallocarray(store.keys, store.key_count + 1, sizeof(char *)));
        memmove(store.keys + at + 1, store.keys + at, (store.key_count++ - at) * sizeof(char *));
        store.keys[at] = need(strdup(key));
    } else {
        free(store.keys[at]);
        memmove(store.keys + at, store.keys + at + 1, (--store.key_count - at) * sizeof(char *));
    }
}

static void load_keys(void)
{
    DIR *folder = need(opendir("."));
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_type != DT_DIR && entry->d_name[0] != UNFINISHED[0])
            set_listed(swapped(entry->d_name, '+', '/').text, true);
    }
    closedir(folder);
}

/* Requests. */

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static const char *parameter(struct MHD_Connection *connection, const char *name)
{
    const char *value = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, name);
    return value ? value : "";
}

/* A NULL response is an empty one. */
static enum MHD_Result reply(struct MHD_Connection *connection, unsigned status,
                             struct MHD_Response *response, const char *tag)
{
    if (!response)
        response = need(MHD_create_response_from_buffer(0, "", MHD_RESPMEM_PERSISTENT));
    if (tag)
        MHD_add_response_header(response, "ETag", tag);
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

struct page {
    FILE *text;
    const char *prefix;
    const char *after;
    size_t count;
    struct name last;
};

static void add_key(struct page *page, const char *key, uint64_t size, const char *tag)
{
    if (strncmp(key, page->prefix, strlen(page->prefix)) != 0 || strcmp(key, page->after) <= 0)
        return;
    fprintf(page->text,
            "<Contents><Key>%s</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified>"
            "<ETag>%s</ETag><Size>%" PRIu64 "</Size></Contents>",
            key, tag, size);
    snprintf(page->last.text, sizeof(page->last.text), "%s", key);
    page->count++;
}

/* What is put has a dot first, and so comes before the shards. */
static void add_keys(struct page *page)
{
    pthread_mutex_lock(&store.mutex);
    const char *from = strcmp(page->prefix, page->after) > 0 ? page->prefix : page->after;
    for (size_t i = first_key_from(from); i < store.key_count && page->count < PAGE_KEYS; i++) {
        struct stat status;
        char tag[TAG_SIZE];
        if (strncmp(store.keys[i], page->prefix, strlen(page->prefix)) != 0 ||
            stat(swapped(store.keys[i], '/', '+').text, &status) < 0)
            break;
        describe(&status, tag);
        add_key(page, store.keys[i], (uint64_t)status.st_size, tag);
    }
    pthread_mutex_unlock(&store.mutex);
    uint64_t shard;
    if (!is_shard(from, &shard))
        shard = 0;
    for (; shard < store.shard_count && page->count < PAGE_KEYS; shard++) {
        char key[NAME_MAX];
        snprintf(key, sizeof(key), SHARD_NAME, shard);
        add_key(page, key, store.shard_size, SHARD_TAG);
    }
}

static enum MHD_Result list(struct MHD_Connection *connection)
{
    char *text;
    size_t size;
    const char *token = parameter(connection, "continuation-token");
    struct page page = {.text = need(open_memstream(&text, &size)),
                        .prefix = parameter(connection, "prefix"),
                        .after = *token ? token : parameter(connection, "start-after")};
    fputs("<ListBucketResult>", page.text);
    add_keys(&page);
    if (page.count == PAGE_KEYS)
        fprintf(page.text,
                "<IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken>",
                page.last.text);
    fputs("</ListBucketResult>", page.text);
    fclose(page.text);
    return reply(connection, MHD_HTTP_OK,
                 need(MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE)), NULL);
}

static struct MHD_Response *shard_response(uint64_t shard, uint64_t first, uint64_t end)
{
    struct shard_range *range = need(malloc(sizeof(*range) + store.member_size));
    *range = (struct shard_range){shard, first, end};
    return MHD_create_response_from_callback(end - first, SEND_SIZE, generate, range, free);
}

static enum MHD_Result get(struct MHD_Connection *connection, const char *key)
{
    uint64_t shard;
    char tag[TAG_SIZE] = SHARD_TAG;
    struct stat status = {.st_size = (off_t)store.shard_size};
    int fd = -1;
    if (!is_shard(key, &shard)) {
        fd = open(swapped(key, '/', '+').text, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0)
            return reply(connection, MHD_HTTP_NOT_FOUND, NULL, NULL);
        describe(&status, tag);
    }
    uint64_t size = (uint64_t)status.st_size;
    uint64_t first = 0;
    uint64_t end = size;
    const char *range = header(connection, "Range");
    if (range) {
        char *dash;
        first = strtoull(range + strcspn(range, "0123456789"), &dash, 10);
        end = *dash && dash[1] ? strtoull(dash + 1, NULL, 10) + 1 : size;
        end = end < size ? end : size;
    }
    if (range && first >= end) {
        close(fd);
        return reply(connection, MHD_HTTP_RANGE_NOT_SATISFIABLE, NULL, NULL);
    }
    store.stored_bytes += fd < 0 ? 0 : end - first;
    struct MHD_Response *response =
        need(fd < 0 ? shard_response(shard, first, end)
                    : MHD_create_response_from_fd_at_offset64(end - first, fd, first));
    char span[80];
    snprintf(span, sizeof(span), "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, first, end - 1, size);
    if (range)
        MHD_add_response_header(response, "Content-Range", span);
    return reply(connection, range ? MHD_HTTP_PARTIAL_CONTENT : MHD_HTTP_OK, response, tag);
}

struct body {
    FILE *stream;
    char *data;
    size_t size;
};

/* The caller holds the mutex. */
static unsigned put(struct MHD_Connection *connection, const char *key, const struct body *body,
                    char tag[TAG_SIZE])
{
    struct name name = swapped(key, '/', '+');
    struct stat status;
    bool exists = stat(name.text, &status) == 0;
    if (exists)
        describe(&status, tag);
    const char *expected = header(connection, "If-Match");
    if ((exists && header(connection, "If-None-Match")) || (expected && strcmp(expected, tag) != 0))
        return MHD_HTTP_PRECONDITION_FAILED;
    int fd = open(UNFINISHED, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || write(fd, body->data, body->size) != (ssize_t)body->size ||
        fstat(fd, &status) < 0 || close(fd) < 0 || rename(UNFINISHED, name.text) < 0)
        err(1, "%s", key);
    describe(&status, tag);
    set_listed(key, true);
    store.received_bytes += body->size;
    return MHD_HTTP_OK;
}

static enum MHD_Result change(struct MHD_Connection *connection, const char *method,
                              const char *key, const struct body *body)
{
    char tag[TAG_SIZE] = "";
    unsigned status = MHD_HTTP_NOT_IMPLEMENTED;
    pthread_mutex_lock(&store.mutex);
    if (strcmp(method, "PUT") == 0) {
        status = put(connection, key, body, tag);
    } else if (strcmp(method, "DELETE") == 0) {
        unlink(swapped(key, '/', '+').text);
        set_listed(key, false);
        status = MHD_HTTP_NO_CONTENT;
    }
    pthread_mutex_unlock(&store.mutex);
    return reply(connection, status, NULL, *tag ? tag : NULL);
}

/* It is called with the head, then with each piece of the body, and then once more. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, const char *version, const char *data,
                              size_t *size, void **state)
{
    (void)context;
    (void)version;
    struct body *body = *state;
    if (!body) {
        *state = body = need(calloc(1, sizeof(*body)));
        body->stream = need(open_memstream(&body->data, &body->size));
        return MHD_YES;
    }
    if (*size > 0) {
        fwrite(data, 1, *size, body->stream);
        *size = 0;
        return fflush(body->stream) == 0 ? MHD_YES : MHD_NO;
    }
    store.requests++;
    if (store.delay_ms > 0)
        usleep(store.delay_ms * 1000);
    const char *slash = strchr(url + 1, '/');
    if (!slash || !slash[1])
        return list(connection);
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0
               ? get(connection, slash + 1)
               : change(connection, method, slash + 1, body);
}

static void forget(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode why)
{
    (void)context;
    (void)connection;
    (void)why;
    struct body *body = *state;
    if (!body)
        return;
    fclose(body->stream);
    free(body->data);
    free(body);
}

int main(int count, char **arguments)
{
    if (count != 7)
        errx(2, "usage: bench-generator PORT FOLDER SHARDS PER_SHARD SAMPLE_SIZE DELAY_MS");
    if (chdir(arguments[2]) < 0)
        err(1, "%s", arguments[2]);
    store.shard_count = strtoull(arguments[3], NULL, 10);
    store.per_shard = strtoull(arguments[4], NULL, 10);
    store.sample_size = strtoull(arguments[5], NULL, 10);
    store.delay_ms = (unsigned)strtoul(arguments[6], NULL, 10);
    if (store.sample_size < 2 * sizeof(uint64_t))
        errx(2, "a sample has at least 16 bytes");
    store.member_size = BLOCK + (store.sample_size + BLOCK - 1) / BLOCK * BLOCK;
    store.shard_size = store.per_shard * store.member_size + 2ULL * BLOCK;
    make_blank_member();
    load_keys();

    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtoul(arguments[1], NULL, 10)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct MHD_Daemon *server = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD, 0, NULL, NULL, handle, NULL,
        MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_NOTIFY_COMPLETED, forget, NULL, MHD_OPTION_END);
    if (!server)
        err(1, "port %s", arguments[1]);
    printf("%u\n", MHD_get_daemon_info(server, MHD_DAEMON_INFO_BIND_PORT)->port);
    fflush(stdout);
    for (char line[32]; fgets(line, sizeof(line), stdin); fflush(stdout)) {
        if (*line != '\n')
            store.shard_count = strtoull(line, NULL, 10);
        printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", store.requests,
               store.shard_bytes, store.stored_bytes, store.received_bytes);
    }
    _exit(0);
}
