#include "catalog/remote_versions.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "backend/s3.h"
#include "base/file.h"
#include "base/log.h"
#include "base/number.h"
#include "catalog/version_dir.h"

#define SMALLEST_CHUNK MIB
#define LARGEST_CHUNK (8 * MIB)
#define ONLY_IF_NEW "If-None-Match: *"

enum {
    CHUNKS_AT_ONCE = 64,
    MOST_NUMBERS_TRIED = 100,
};

void mirror_free(struct mirror *mirror)
{
    if (!mirror)
        return;
    buffer_release(&mirror->entries);
    free(mirror->prefix);
    free(mirror);
}

static struct path published_path(const struct mirror *mirror, uint32_t version)
{
    struct path path;
    if (version == 0)
        snprintf(path.data, sizeof(path.data), "%s/" CATALOGUE_NAME, mirror->prefix);
    else
        snprintf(path.data, sizeof(path.data), "%s/" STORE_VERSION_NAME, mirror->prefix, version);
    return path;
}

/* The copy serves only when the store is down, so a failure to keep it is none. */
static void keep_catalogue(const struct mirror *mirror, struct text text)
{
    AUTO(free) char *path = file_join(mirror->directory, CATALOGUE_NAME);
    if (path && text.size == 0)
        unlink(path);
    else if (path && file_make_directories(mirror->directory, 0700) == 0)
        file_replace(path, text, 0600);
}

static int take_catalogue(struct mirror *mirror, const struct request *request, struct error *error)
{
    struct text text = buffer_text(&request->reply);
    int result = request->result < 0 ? request->result : catalogue_parse(text, &mirror->entries);
    if (result == 0)
        mirror->catalogue = request->found;
    if (result == 0 || result == -ENOENT) {
        keep_catalogue(mirror, result == 0 ? text : text_of(""));
        return 0;
    }
    if (request->result < 0)
        return error_set(error, result, "%s: %s", mirror->source->name, request_cause(request));
    return error_set(error, result, "%s/%s: %s", mirror->source->root, request->path,
                     result == -ENOTSUP ? "its format is newer than this batchfs"
                                        : "it is damaged");
}

int mirror_read_catalogues(struct mirror *const *mirrors, size_t count, struct error *error)
{
    const struct source *source = mirrors[0]->source;
    if (source_recent_outage(source))
        return error_set(error, -EHOSTDOWN, "%s: %s", source->name, source_recent_outage(source));
    struct path paths[MIRRORS_AT_ONCE];
    struct runner *runners[MIRRORS_AT_ONCE];
    struct request requests[MIRRORS_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        paths[i] = published_path(mirrors[i], 0);
        runners[i] = source->runner;
        requests[i] = source_request(source, REQUEST_WHOLE, paths[i].data);
        requests[i].most_tries = SOURCE_FIRST_TRIES;
    }
    request_run_all(runners, requests, count, INT64_MAX);
    int result = 0;
    bool has_any = false;
    for (size_t i = 0; i < count; i++) {
        if (result == 0 || result == -EACCES) {
            int own = take_catalogue(mirrors[i], &requests[i], error);
            result = own < 0 ? own : result;
        }
        has_any |= mirrors[i]->entries.size > 0;
        request_release(&requests[i]);
    }
    return result == -EACCES && has_any ? 0 : result;
}

void mirror_recall_catalogue(struct mirror *mirror)
{
    AUTO(free) char *path = file_join(mirror->directory, CATALOGUE_NAME);
    AUTO(close) int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    AUTO(buffer_release) struct buffer text = {0};
    mirror->entries.size = 0;
    if (fd >= 0 && file_read_all(fd, &text, 256 * MIB) == 0)
        catalogue_parse(buffer_text(&text), &mirror->entries);
}

static struct catalogue_entry *find_entry(const struct mirror *mirror, uint32_t version)
{
    for (size_t i = 0; i < catalogue_count(&mirror->entries); i++) {
        if (catalogue_at(&mirror->entries, i)->number == version)
            return catalogue_at(&mirror->entries, i);
    }
    return NULL;
}

static bool is_copy_of(const char *path, const struct catalogue_entry *entry)
{
    struct catalogue_entry own = {0};
    return catalogue_describe(path, entry->number, &own) == 0 && own.size == entry->size &&
           own.digest == entry->digest;
}

struct download {
    int fd;
    int failure;
};

static void write_received(struct request *request, uint64_t position, const char *data,
                           size_t size)
{
    struct download *download = request->target;
    if (download->failure == 0)
        download->failure = file_write_at(download->fd, data, size, request->offset + position);
}

/* Its digest is checked when it is opened, so the ranges need no pinning. */
static int download_to(const struct mirror *mirror, const struct catalogue_entry *entry, int fd,
                       struct error *error)
{
    struct path path = published_path(mirror, entry->number);
    struct download download = {.fd = fd};
    uint64_t chunk = MIN(MAX(entry->size / CHUNKS_AT_ONCE + 1, SMALLEST_CHUNK), LARGEST_CHUNK);
    int result = 0;
    for (uint64_t offset = 0; offset < entry->size && result == 0 && download.failure == 0;) {
        struct runner *runners[CHUNKS_AT_ONCE];
        struct request requests[CHUNKS_AT_ONCE];
        size_t count = 0;
        log_progress("fetching the index: %" PRIu64 "%%", 100 * offset / entry->size);
        for (; count < CHUNKS_AT_ONCE && offset < entry->size; offset += chunk, count++) {
            runners[count] = mirror->source->runner;
            requests[count] = source_request(mirror->source, REQUEST_RANGE, path.data);
            requests[count].offset = offset;
            requests[count].size = MIN(chunk, entry->size - offset);
            requests[count].receive = write_received;
            requests[count].target = &download;
        }
        request_run_all(runners, requests, count, INT64_MAX);
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_sec = requests[0].mtime}});
        for (size_t i = 0; i < count; i++) {
            if (requests[i].result < 0)
                result =
                    error_set(error, requests[i].result == -ESTALE ? -EBADMSG : requests[i].result,
                              "%s/%s: %s", mirror->source->root, path.data,
                              requests[i].result == -ESTALE ? "damaged: it is cut off"
                                                            : request_cause(&requests[i]));
            request_release(&requests[i]);
        }
    }
    log_progress_end();
    return download.failure < 0 ? error_system(error, download.failure, "%s", mirror->directory)
                                : result;
}

/* Processes take turns, so that one download serves them all, and a killed one leaves only what the
 * next overwrites. */
static int lock_directory(const char *directory)
{
    TRY(file_make_directories(directory, 0700));
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
    return fd;
}

int mirror_fetch(const struct mirror *mirror, uint32_t version, const char *path,
                 struct error *error)
{
    const struct catalogue_entry *entry = find_entry(mirror, version);
    if (!entry)
        return error_set(error, -ENOENT, "%s: no version %" PRIu32, mirror->source->name, version);
    if (is_copy_of(path, entry))
        return 0;
    AUTO(free) char *temporary = file_join(mirror->directory, "download");
    AUTO(close) int lock_fd = temporary ? lock_directory(mirror->directory) : -ENOMEM;
    if (is_copy_of(path, entry))
        return 0;
    AUTO(close) int fd = lock_fd < 0 ? lock_fd : file_create(AT_FDCWD, temporary, 0600);
    if (fd < 0)
        return error_system(error, fd, "index directory %s", mirror->directory);
    int result = download_to(mirror, entry, fd, error);
    if (result == 0 && !is_copy_of(temporary, entry))
        result = error_set(error, -EBADMSG, "%s: version %" PRIu32 " of its index is damaged",
                           mirror->source->name, version);
    if (result == 0 && rename(temporary, path) < 0)
        result = error_system(error, -errno, "%s", path);
    if (result < 0)
        unlink(temporary);
    return result;
}

static int upload(const struct mirror *mirror, const char *path,
                  const struct catalogue_entry *entry, struct error *error)
{
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(free) char *chunk = malloc(MIB);
    AUTO(s3_upload_free) struct s3_upload *object = NULL;
    struct path published = published_path(mirror, entry->number);
    TRY(s3_upload_create(mirror->source->runner, mirror->source->site, published.data, entry->size,
                         &object, error));
    for (uint64_t offset = 0; offset < entry->size; offset += MIB) {
        log_progress("publishing: %" PRIu64 "%%", 100 * offset / entry->size);
        ssize_t count = chunk ? file_read_at(fd, chunk, MIB, offset) : -ENOMEM;
        if (count < 0)
            return error_system(error, (int)count, "%s", path);
        TRY(s3_upload_write(object, (struct text){chunk, (size_t)count}, offset, error));
    }
    return s3_upload_finish(object, ONLY_IF_NEW, error);
}

/* The condition keeps two publishers from losing each other's versions. */
static int write_catalogue(struct mirror *mirror, struct error *error)
{
    const struct source *source = mirror->source;
    AUTO(buffer_release) struct buffer text = {0};
    if (catalogue_format(&mirror->entries, &text) < 0)
        return error_no_memory(error);
    char condition[TAG_CAPACITY + 16] = ONLY_IF_NEW;
    if (mirror->catalogue.stamp != 0)
        snprintf(condition, sizeof(condition), "If-Match: \"%s\"", mirror->catalogue.tag);
    struct path path = published_path(mirror, 0);
    int result =
        s3_put(source->runner, source->site, path.data, buffer_text(&text), condition, error);
    if (result == -EEXIST)
        return error_set(error, result,
                         "%s: its index was published from elsewhere meanwhile; try again",
                         source->name);
    if (result < 0)
        return error_wrap(error, result, "%s", source->root);
    mirror->entries.size = 0;
    return mirror_read_catalogues(&mirror, 1, error);
}

/* A number may be taken by a publisher that never finished. */
int mirror_publish(struct mirror *mirror, const char *path, uint32_t *version, struct error *error)
{
    size_t count = catalogue_count(&mirror->entries);
    struct catalogue_entry entry = {0};
    int result = catalogue_describe(
        path, count > 0 ? catalogue_at(&mirror->entries, count - 1)->number : 0, &entry);
    if (result < 0)
        return error_system(error, result, "%s", path);
    result = -EEXIST;
    for (int i = 0; i < MOST_NUMBERS_TRIED && result == -EEXIST; i++) {
        *version = ++entry.number;
        result = upload(mirror, path, &entry, error);
    }
    if (result < 0)
        return error_wrap(error, result, "%s", mirror->source->root);
    if (buffer_append(&mirror->entries, &entry, sizeof(entry)) < 0)
        return error_no_memory(error);
    return write_catalogue(mirror, error);
}

int mirror_remove(struct mirror *mirror, uint32_t version, struct error *error)
{
    struct catalogue_entry *entry = find_entry(mirror, version);
    if (entry) {
        mirror->entries.size -= sizeof(*entry);
        memmove(entry, entry + 1,
                (size_t)(mirror->entries.data + mirror->entries.size - (char *)entry));
        TRY(write_catalogue(mirror, error));
    }
    struct path path = published_path(mirror, version);
    return s3_delete(mirror->source->runner, mirror->source->site, path.data, error);
}
