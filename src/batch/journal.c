#include "batch/journal.h"

#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "base/lock.h"
#include "batch/stats.h"

struct page {
    struct page *next;
    uid_t uid;
    size_t oldest;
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

void journal_report(const struct reporter *reporter, const char *message)
{
    AUTO(free) char *line = format_line(reporter->context, message);
    struct journal *journal = reporter->journal;
    stats_add_error();
    LOCKED(&journal->mutex);
    struct page *page = find_page(journal, reporter->uid);
    if (!page) {
        page = calloc(1, sizeof(*page));
        if (!page)
            return;
        page->uid = reporter->uid;
        page->next = journal->pages;
        journal->pages = page;
    }
    free(page->lines[page->oldest]);
    page->lines[page->oldest] = TAKE(line);
    page->oldest = (page->oldest + 1) % JOURNAL_LINES;
}

int journal_failure(const struct reporter *reporter, int code, const struct error *error)
{
    if (code != -EINTR)
        journal_report(reporter, error->message);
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
            TRY(buffer_append(lines, line, strlen(line)));
            TRY(buffer_append(lines, "\n", 1));
        }
    }
    return 0;
}
