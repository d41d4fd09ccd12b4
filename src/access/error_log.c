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
    char *lines[JOURNAL_LINES];
};

struct journal {
    pthread_mutex_t mutex;
    struct page *pages;
};

int journal_create(struct journal **journal)
{
    *journal = calloc(1, sizeof(**journal));
    if (!*journal)
        return -ENOMEM;
    pthread_mutex_init(&(*journal)->mutex, NULL);
    return 0;
}

void journal_free(struct journal *journal)
{
    if (!journal)
        return;
    while (journal->pages) {
        struct page *page = journal->pages;
        journal->pages = page->next;
        for (size_t i = 0; i < JOURNAL_LINES; i++)
            free(page->lines[i]);
        free(page);
    }
    free(journal);
}

static struct page *find_page(const struct journal *journal, uid_t uid)
{
    struct page *page = journal->pages;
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
    text_escape(line, escaped, sizeof(escaped));
    return strdup(escaped);
}

static void drop_oldest(struct page *page)
{
    AUTO(free) char *line = TAKE(page->lines[page->oldest]);
    page->bytes -= line ? strlen(line) : 0;
    page->oldest = (page->oldest + 1) % JOURNAL_LINES;
    page->count--;
}

/* Puts the user's page first. When there are too many, the last changes hands. */
static struct page *open_page(struct journal *journal, uid_t uid)
{
    struct page **link = &journal->pages;
    for (size_t seen = 1; *link && (*link)->uid != uid && seen < MOST_PAGES; seen++)
        link = &(*link)->next;
    struct page *page = *link ? *link : calloc(1, sizeof(*page));
    if (!page)
        return NULL;
    while (page->uid != uid && page->count > 0)
        drop_oldest(page);
    *link = page->next;
    page->uid = uid;
    page->next = journal->pages;
    journal->pages = page;
    return page;
}

void journal_report(const struct asker *asker, const char *message)
{
    stats_add_error();
    AUTO(free) char *line = format_line(asker->context, message);
    LOCKED(&asker->journal->mutex);
    struct page *page = line ? open_page(asker->journal, asker->uid) : NULL;
    if (!page)
        return;
    page->bytes += strlen(line);
    while (page->count == JOURNAL_LINES || page->bytes > PAGE_BYTES)
        drop_oldest(page);
    page->lines[(page->oldest + page->count++) % JOURNAL_LINES] = TAKE(line);
}

int journal_take(const struct asker *asker, enum resource resource, uint64_t amount)
{
    int result = account_take(asker->account, resource, amount);
    if (result == 0)
        return 0;
    struct error error;
    return journal_failure(asker, account_refuse(asker->account, resource, result, &error), &error);
}

int journal_failure(const struct asker *asker, int code, const struct error *error)
{
    if (code != -EINTR)
        journal_report(asker, error->message);
    return dataset_public_errno(code);
}

int journal_answer(const char *message, struct batchfs_failure *failure)
{
    struct text kept = text_at_most(text_of(message ? message : ""), sizeof(failure->message) - 1);
    *(char *)mempcpy(failure->message, kept.data, kept.size) = '\0';
    return (int)kept.size + 1;
}

int journal_read(struct journal *journal, uid_t uid, struct buffer *lines)
{
    LOCKED(&journal->mutex);
    const struct page *page = find_page(journal, uid);
    for (size_t i = 0; page && i < JOURNAL_LINES; i++) {
        const char *line = page->lines[(page->oldest + i) % JOURNAL_LINES];
        if (line) {
            TRY(buffer_append_string(lines, line));
            TRY(buffer_append(lines, "\n", 1));
        }
    }
    return 0;
}
