#include "catalog/part_fetcher.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/number.h"
#include "index/part_store.h"

#define STORE_NAME "parts.lmdb"
#define LARGEST_IN_MEMORY (16 * MIB)
#define SMALLEST_STORE (64 * MIB)

enum {
    /* One bad answer is not taken for damage. */
    TRIES = 2
};

struct part_fetcher {
    struct part_source base;
    const struct source *remote;
    int root_fd;
    char *directory;
    char *label;
    char *store_path;
    char *index_directory;
    uint64_t store_capacity;
    uint64_t largest_in_memory;
};

static void free_fetcher(struct part_source *base)
{
    struct part_fetcher *fetcher = (struct part_fetcher *)base;
    cleanup_close(&fetcher->root_fd);
    free(fetcher->directory);
    free(fetcher->label);
    free(fetcher->store_path);
    free(fetcher->index_directory);
    free(fetcher);
}

/* NFS has no O_TMPFILE, and would be slow for this. */
static int open_scratch(struct part_source *base, uint64_t size)
{
    const struct part_fetcher *fetcher = (const struct part_fetcher *)base;
    const char *directory = fetcher->index_directory;
    if (size <= fetcher->largest_in_memory) {
        int fd = memfd_create("batchfs index", MFD_CLOEXEC);
        return fd < 0 ? -errno : fd;
    }
    int fd = directory && file_make_directories(directory, 0700) == 0
                 ? open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                 : -1;
    return fd >= 0 ? fd : file_open_scratch(file_temporary_directory());
}

static char *path_of(const struct part_fetcher *fetcher, const struct part_fetch *fetch)
{
    char *path = NULL;
    return asprintf(&path, "%s/" PARTS_DIRECTORY "/%s", fetcher->directory,
                    part_name_of(fetch->hash).text) < 0
               ? NULL
               : path;
}

/* `why` is for a failure that is none of the part's own. */
static void settle(const struct part_fetcher *fetcher, struct part_fetch *fetch, int result,
                   const char *why)
{
    if (result == -ENOENT || result == -EBADMSG)
        why = result == -ENOENT ? "missing" : "damaged";
    result = result == -ENOENT ? -EBADMSG : result;
    fetch->result = result == 0 || index_load_has_failed(result) ? result : -EIO;
    free(TAKE(fetch->cause));
    if (result < 0 && asprintf(&fetch->cause, "%s/" PARTS_DIRECTORY "/%s: a part of the index: %s",
                               fetcher->label, part_name_of(fetch->hash).text, why) < 0)
        fetch->cause = NULL;
}

static int read_local(const struct part_fetcher *fetcher, struct part_fetch *fetch)
{
    AUTO(free) char *path = path_of(fetcher, fetch);
    if (!path)
        return -ENOMEM;
    AUTO(close)
    int fd = openat(fetcher->root_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    AUTO(buffer_release) struct buffer stored = {0};
    int result = file_read_all(fd, &stored, 2 * fetch->size + KIB);
    TRY(result == -E2BIG ? -EBADMSG : result);
    return part_fetch_accept(fetch, buffer_slice(&stored));
}

static void fetch_local(struct part_source *base, struct part_fetch *fetches, size_t count)
{
    const struct part_fetcher *fetcher = (const struct part_fetcher *)base;
    for (size_t i = 0; i < count; i++) {
        int result = read_local(fetcher, &fetches[i]);
        settle(fetcher, &fetches[i], result, strerror(-result));
    }
}

/* Asks for those whose result is -EAGAIN, and leaves it so for a wrong answer that has tries left.
 */
static void download(const struct part_fetcher *fetcher, struct part_fetch *fetches, size_t count,
                     bool is_last_try)
{
    AUTO(free) struct request *requests = calloc(count, sizeof(*requests));
    AUTO(free) struct stored_part *arrived = calloc(count, sizeof(*arrived));
    size_t request_count = 0;
    for (size_t i = 0; i < count && requests && arrived; i++) {
        char *path = fetches[i].result == -EAGAIN ? path_of(fetcher, &fetches[i]) : NULL;
        if (!path)
            continue;
        requests[request_count] = source_request(fetcher->remote, REQUEST_WHOLE, path);
        requests[request_count++].target = &fetches[i];
    }
    request_run_all(requests, request_count, INT64_MAX);

    size_t arrived_count = 0;
    for (size_t i = 0; i < request_count; i++) {
        struct part_fetch *fetch = requests[i].target;
        struct slice stored = buffer_slice(&requests[i].reply);
        int result = requests[i].result < 0 ? requests[i].result : part_fetch_accept(fetch, stored);
        if (result == 0)
            arrived[arrived_count++] = (struct stored_part){fetch->hash, stored};
        if (result != -EBADMSG || is_last_try)
            settle(fetcher, fetch, result, request_cause(&requests[i]));
    }
    if (fetcher->store_path && arrived_count > 0)
        part_store_put(fetcher->store_path, fetcher->store_capacity, arrived, arrived_count);
    for (size_t i = 0; i < request_count; i++) {
        free((char *)requests[i].path);
        request_release(&requests[i]);
    }
}

static void fetch_remote(struct part_source *base, struct part_fetch *fetches, size_t count)
{
    const struct part_fetcher *fetcher = (const struct part_fetcher *)base;
    for (size_t i = 0; i < count; i++)
        fetches[i].result = -EAGAIN;
    if (fetcher->store_path)
        part_store_get(fetcher->store_path, fetches, count);
    for (int tries = 1; tries <= TRIES; tries++)
        download(fetcher, fetches, count, tries == TRIES);
    for (size_t i = 0; i < count; i++) {
        if (fetches[i].result == -EAGAIN)
            fetches[i].result = -ENOMEM;
    }
}

static int fill_fetcher(struct part_fetcher *fetcher, const struct part_location *location)
{
    fetcher->directory = strdup(location->directory);
    fetcher->label = strdup(location->label);
    if (!fetcher->directory || !fetcher->label ||
        (location->store_directory &&
         !(fetcher->store_path = file_join(location->store_directory, STORE_NAME))) ||
        (location->index_directory &&
         !(fetcher->index_directory = strdup(location->index_directory))))
        return -ENOMEM;
    if (location->root_fd < 0)
        return 0;
    fetcher->root_fd = fcntl(location->root_fd, F_DUPFD_CLOEXEC, 0);
    return fetcher->root_fd < 0 ? -errno : 0;
}

/* There is room for a few versions that share nothing. */
static uint64_t store_capacity_for(const struct root *root)
{
    uint64_t capacity = SMALLEST_STORE;
    for (size_t i = 0; i < root_part_count(root); i++)
        capacity += 2 * root_part(root, i)->size;
    return capacity;
}

int part_fetcher_open(int fd, const char *path, const struct part_location *location,
                      struct index **index, struct error *error)
{
    struct part_fetcher *fetcher = malloc(sizeof(*fetcher));
    if (!fetcher)
        return error_no_memory(error);
    *fetcher = (struct part_fetcher){
        .base = {location->remote ? fetch_remote : fetch_local, open_scratch, free_fetcher},
        .remote = location->remote,
        .root_fd = AT_FDCWD,
        .largest_in_memory = location->is_one_of_many ? 0 : LARGEST_IN_MEMORY,
    };
    int result = fill_fetcher(fetcher, location);
    if (result < 0) {
        free_fetcher(&fetcher->base);
        return error_system(error, result, "%s", path);
    }
    AUTO(index_close) struct index *opened = NULL;
    TRY(index_open_root(fd, path, &fetcher->base, &opened, error));
    const struct root *root = opened->root;
    fetcher->store_capacity = store_capacity_for(root);
    if (root->kind_starts[PART_NODES + 1] - root->kind_starts[PART_NODES] == 1)
        TRY(index_load_all(opened, error));
    *index = TAKE(opened);
    return 0;
}
