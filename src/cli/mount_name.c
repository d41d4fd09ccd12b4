#include "cli/mount_name.h"

#include <stdio.h>
#include <sys/stat.h>

#include "backend/braces.h"
#include "backend/query.h"
#include "base/file.h"
#include "httpc/url.h"

#define PREFIX "batchfs:"

static bool is_url(const char *source)
{
    const struct backend *backend = backend_for(source);
    return !backend || backend->is_remote;
}

/* The directory that holds a file or a pattern; `*rest` is what follows it. */
static char *directory_of(const char *source, const char **rest)
{
    const char *brace = braces_find(source);
    *rest = brace ? brace : source + strlen(source);
    while (*rest > source && (*rest)[-1] != '/')
        --*rest;
    return *rest > source ? strndup(source, (size_t)(*rest - source)) : strdup(".");
}

static int name_path(const char *source, char **name)
{
    struct stat status;
    const char *rest = "";
    bool is_directory = stat(source, &status) == 0 && S_ISDIR(status.st_mode);
    AUTO(free) char *directory = is_directory ? strdup(source) : directory_of(source, &rest);
    AUTO(free) char *resolved = directory ? realpath(directory, NULL) : NULL;
    return resolved ? asprintf(name, PREFIX "%s%s%s", resolved, *rest ? "/" : "", rest)
                    : asprintf(name, PREFIX "%s", source);
}

struct query_mark {
    char text[sizeof("?ffff")];
};

/* Enough bits to notice that a query has changed, and too few to confirm a guess at a secret. */
static struct query_mark mark_of(uint64_t query_identity)
{
    struct query_mark mark = {""};
    if (query_identity != 0)
        snprintf(mark.text, sizeof(mark.text), "?%04x", (uint16_t)query_identity);
    return mark;
}

/* Everyone can read the table, so `user:password@` and the query stay out of it. */
static int name_url(const char *source, char **name)
{
    const struct backend *backend = backend_for(source);
    if (backend && backend->has_literal_urls)
        return asprintf(name, PREFIX "%s", source);
    const char *authority = strstr(source, "://") + 3;
    const char *at = memrchr(authority, '@', strcspn(authority, "/?"));
    const char *host = at ? at + 1 : authority;
    struct url_parts parts;
    uint64_t query = url_split(source, &parts) ? query_identity(parts.query) : 0;
    return asprintf(name, PREFIX "%.*s%.*s%s", (int)(authority - source), source,
                    (int)strcspn(host, "?"), host, mark_of(query).text);
}

char *mount_name_of(const char *source)
{
    char *name;
    return (is_url(source) ? name_url(source, &name) : name_path(source, &name)) < 0 ? NULL : name;
}

char *mount_name_without_prefix(const struct source *source)
{
    char *name;
    struct query_mark mark = mark_of(source_query_identity(source));
    return asprintf(&name, "%s%s", source->name, mark.text) < 0 ? NULL : name;
}

static struct slice trim_name(struct slice text)
{
    slice_skip(&text, PREFIX);
    while (text.size > 0 && text.data[text.size - 1] == '/')
        text.size--;
    return text;
}

bool mount_names_agree(const char *first, const char *second)
{
    struct slice one = slice_of(first);
    struct slice other = slice_of(second);
    return slice_equal(trim_name(slice_split(&one, '?')), trim_name(slice_split(&other, '?'))) &&
           slice_equal(trim_name(one), trim_name(other));
}

bool mount_source_is_absent(const char *source)
{
    if (is_url(source) || access(source, F_OK) == 0 || errno != ENOENT)
        return false;
    const char *rest;
    AUTO(free) char *directory = braces_find(source) ? directory_of(source, &rest) : NULL;
    return !directory || access(directory, F_OK) < 0;
}
