#include "catalog/part_downloads.h"

#include "base/cancel.h"
#include "base/lock.h"

static void destroy(struct part_download *download)
{
    free((char *)download->request.path);
    request_release(&download->request);
    free(download);
}

static void unlist(struct part_download *download)
{
    if (download->is_listed)
        LIST_REMOVE(download, link);
    download->is_listed = false;
    if (download->users == 0)
        destroy(download);
}

void part_downloads_release(struct part_downloads *downloads)
{
    LOCKED(&downloads->mutex);
    for (struct part_download *download = LIST_FIRST(&downloads->listed), *next; download;
         download = next) {
        if (!download->is_done)
            download->request.executor->cancel(download->request.executor, &download->request);
        while (!download->is_done)
            pthread_cond_wait(&downloads->changed, &downloads->mutex);
        next = LIST_NEXT(download, link);
        destroy(download);
    }
}

static void finish(struct request *request)
{
    struct part_downloads *downloads = request->context;
    LOCKED(&downloads->mutex);
    ((struct part_download *)request)->is_done = true;
    pthread_cond_broadcast(&downloads->changed);
}

/* A failure that nobody waited for may be long past. */
static struct part_download *find(struct part_downloads *downloads, struct wide_hash hash)
{
    struct part_download *download = LIST_FIRST(&downloads->listed);
    while (download && !wide_hash_equal(download->hash, hash))
        download = LIST_NEXT(download, link);
    if (!download || !download->is_done || download->request.result == 0)
        return download;
    unlist(download);
    return NULL;
}

/* Gives `fresh` if there is none for its part. */
static struct part_download *enter(struct part_downloads *downloads, struct part_download *fresh)
{
    LOCKED(&downloads->mutex);
    struct part_download *download = find(downloads, fresh->hash);
    if (!download) {
        download = fresh;
        LIST_INSERT_HEAD(&downloads->listed, download, link);
    }
    download->users++;
    return download;
}

struct part_download *part_downloads_join(struct part_downloads *downloads,
                                          const struct source *source, char *path,
                                          struct wide_hash hash)
{
    struct part_download *fresh = path ? malloc(sizeof(*fresh)) : NULL;
    if (!fresh) {
        free(path);
        return NULL;
    }
    *fresh = (struct part_download){
        .request = source_request(source, REQUEST_WHOLE, path), .hash = hash, .is_listed = true};
    fresh->request.done = finish;
    fresh->request.context = downloads;
    struct part_download *download = enter(downloads, fresh);
    if (download == fresh)
        fresh->request.executor->start(fresh->request.executor, &fresh->request);
    else
        destroy(fresh);
    return download;
}

int part_downloads_wait(struct part_downloads *downloads, const struct part_download *download,
                        int64_t deadline_ms)
{
    LOCKED(&downloads->mutex);
    while (!download->is_done)
        TRY(cancel_cond_wait(&downloads->changed, &downloads->mutex, deadline_ms));
    return 0;
}

void part_downloads_leave(struct part_downloads *downloads, struct part_download *download,
                          bool was_taken)
{
    LOCKED(&downloads->mutex);
    download->users--;
    if (was_taken || !download->is_listed)
        unlist(download);
}
