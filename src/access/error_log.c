#include "access/error_log.h"

#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/number.h"
#include "metrics/stats.h"

#define PAGE_BYTES MIB

enum {
    MOST_PAGES = 256
};

struct page {
    struct page *next;
    uid_t uid;
    size_t oldest;
    size_t count;
    size_t bytes;
    char *lines[ERROR_LOG_LINES];
};

struct error_log {
    pthread_mutex_t mutex;
    struct page *pages;
};

int error_log_create(struct error_log **error_log)
{
    *error_log = calloc(1, sizeof(**error_log));
    if (!*error_log)
        return -ENOMEM;
    pthread_mutex_init(&(*error_log)->mutex, NULL);
    return 0;
}

void error_log_free(struct error_log *error_log)
{
    if (!error_log)
        return;
    while (error_log->pages) {
        struct page *page = error_log->pages;
        error_log->pages = page->next;
        for (size_t i = 0; i < ERROR_LOG_LINES; i++)
            free(page->lines[i]);
        free(page);
    }
    free(error_log);
}

static struct page *find_page(const struct error_log *error_log, uid_t uid)
{
    struct page *page = error_log->pages;
    while (page && page->uid != uid)
        page = page->next;
    return page;
}

static char *format_line(const char *context, const char *message)
{
    struct clock_text now = clock_format(time(NULL));
    AUTO(free) char *line = NULL;
    if (asprintf(&line, "%s %s%s%s", now.text, context ? context : "", context ? ": " : "",
                 message) < 0)
        return NULL;
    char escaped[ERROR_MESSAGE_CAPACITY];
    slice_escape(line, escaped, sizeof(escaped));
    return strdup(escaped);
}

static void drop_oldest(struct page *page)
{
    AUTO(free) char *line = TAKE(page->lines[page->oldest]);
    page->bytes -= line ? strlen(line) : 0;
    page->oldest = (page->oldest + 1) % ERROR_LOG_LINES;
    page->count--;
}

/* Puts the user's page first. When there are too many, the last changes hands. */
static struct page *open_page(struct error_log *error_log, uid_t uid)
{
    struct page **link = &error_log->pages;
    for (size_t seen = 1; *link && (*link)->uid != uid && seen < MOST_PAGES; seen++)
        link = &(*link)->next;
    struct page *page = *link ? *link : calloc(1, sizeof(*page));
    if (!page)
        return NULL;
    while (page->uid != uid && page->count > 0)
        drop_oldest(page);
    *link = page->next;
    page->uid = uid;
    page->next = error_log->pages;
    error_log->pages = page;
    return page;
}

void error_log_report(const struct request_ctx *ctx, const char *message)
{
    stats_add_error();
    AUTO(free) char *line = format_line(ctx->context, message);
    LOCKED(&ctx->error_log->mutex);
    struct page *page = line ? open_page(ctx->error_log, ctx->uid) : NULL;
    if (!page)
        return;
    page->bytes += strlen(line);
    while (page->count == ERROR_LOG_LINES || page->bytes > PAGE_BYTES)
        drop_oldest(page);
    page->lines[(page->oldest + page->count++) % ERROR_LOG_LINES] = TAKE(line);
}

int error_log_take(const struct request_ctx *ctx, enum resource resource, uint64_t amount)
{
    int result = account_take(ctx->account, resource, amount);
    if (result == 0)
        return 0;
    struct error error;
    return error_log_failure(ctx, account_refuse(ctx->account, resource, result, &error), &error);
}

int error_log_failure(const struct request_ctx *ctx, int code, const struct error *error)
{
    if (code != -EINTR)
        error_log_report(ctx, error->message);
    return dataset_public_errno(code);
}

int error_log_describe(const char *message, struct batchfs_failure *failure)
{
    struct slice kept =
        slice_at_most(slice_of(message ? message : ""), sizeof(failure->message) - 1);
    *(char *)mempcpy(failure->message, kept.data, kept.size) = '\0';
    return (int)kept.size + 1;
}

int error_log_read(struct error_log *error_log, uid_t uid, struct buffer *lines)
{
    LOCKED(&error_log->mutex);
    const struct page *page = find_page(error_log, uid);
    for (size_t i = 0; page && i < ERROR_LOG_LINES; i++) {
        const char *line = page->lines[(page->oldest + i) % ERROR_LOG_LINES];
        if (line) {
            TRY(buffer_append_string(lines, line));
            TRY(buffer_append(lines, "\n", 1));
        }
    }
    return 0;
}
