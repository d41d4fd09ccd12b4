#include "access/error_log.h"

#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/number.h"
#include "metrics/stats.h"

#define USER_BYTES MIB

enum {
    MOST_USERS = 256
};

struct user_log {
    struct user_log *next;
    uid_t uid;
    size_t oldest;
    size_t count;
    size_t bytes;
    char *lines[ERROR_LOG_LINES];
};

struct error_log {
    pthread_mutex_t mutex;
    struct user_log *users;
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
    while (error_log->users) {
        struct user_log *user = error_log->users;
        error_log->users = user->next;
        for (size_t i = 0; i < ERROR_LOG_LINES; i++)
            free(user->lines[i]);
        free(user);
    }
    free(error_log);
}

static struct user_log *find_user(const struct error_log *error_log, uid_t uid)
{
    struct user_log *user = error_log->users;
    while (user && user->uid != uid)
        user = user->next;
    return user;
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

static void drop_oldest(struct user_log *user)
{
    AUTO(free) char *line = TAKE(user->lines[user->oldest]);
    user->bytes -= line ? strlen(line) : 0;
    user->oldest = (user->oldest + 1) % ERROR_LOG_LINES;
    user->count--;
}

/* Puts the user's log first. When there are too many, the least recently used is taken over. */
static struct user_log *touch_user(struct error_log *error_log, uid_t uid)
{
    struct user_log **link = &error_log->users;
    for (size_t seen = 1; *link && (*link)->uid != uid && seen < MOST_USERS; seen++)
        link = &(*link)->next;
    struct user_log *user = *link ? *link : calloc(1, sizeof(*user));
    if (!user)
        return NULL;
    while (user->uid != uid && user->count > 0)
        drop_oldest(user);
    *link = user->next;
    user->uid = uid;
    user->next = error_log->users;
    error_log->users = user;
    return user;
}

void error_log_report(const struct request_ctx *ctx, const char *message)
{
    stats_add_error();
    AUTO(free) char *line = format_line(ctx->context, message);
    LOCKED(&ctx->error_log->mutex);
    struct user_log *user = line ? touch_user(ctx->error_log, ctx->uid) : NULL;
    if (!user)
        return;
    user->bytes += strlen(line);
    while (user->count == ERROR_LOG_LINES || user->bytes > USER_BYTES)
        drop_oldest(user);
    user->lines[(user->oldest + user->count++) % ERROR_LOG_LINES] = TAKE(line);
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
    const struct user_log *user = find_user(error_log, uid);
    for (size_t i = 0; user && i < ERROR_LOG_LINES; i++) {
        const char *line = user->lines[(user->oldest + i) % ERROR_LOG_LINES];
        if (line) {
            TRY(buffer_append_string(lines, line));
            TRY(buffer_append(lines, "\n", 1));
        }
    }
    return 0;
}
