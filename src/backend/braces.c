#include "backend/braces.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/number.h"

struct brace_group {
    const char *open;
    const char *after;
    struct slice list; /* empty for a range */
    int64_t first;
    int64_t last;
    int width;
    uint64_t count;
};

struct expansion {
    int (*visit)(void *context, const char *name);
    void *context;
    char name[PATH_LIMIT + 1];
};

static bool parse_range(struct slice body, struct brace_group *group)
{
    struct slice first = slice_split(&body, '.');
    if (!slice_skip(&body, ".") || !slice_to_integer(first, &group->first) ||
        !slice_to_integer(body, &group->last) || group->first < 0 || group->last < 0)
        return false;
    bool padded =
        (first.size > 1 && first.data[0] == '0') || (body.size > 1 && body.data[0] == '0');
    group->width = padded ? (int)MAX(first.size, body.size) : 0;
    group->count = (uint64_t)imaxabs(group->last - group->first) + 1;
    return true;
}

static bool parse_list(struct slice body, struct brace_group *group)
{
    group->list = body;
    group->count = 1;
    for (size_t i = 0; i < body.size; i++)
        group->count += body.data[i] == ',';
    return group->count > 1;
}

static bool find_group(const char *pattern, struct brace_group *group)
{
    for (const char *open = strchr(pattern, '{'); open; open = strchr(open + 1, '{')) {
        struct slice body = {open + 1, strcspn(open + 1, "{}")};
        if (body.data[body.size] != '}')
            continue;
        *group = (struct brace_group){.open = open, .after = body.data + body.size + 1};
        if (parse_range(body, group) || parse_list(body, group))
            return true;
    }
    return false;
}

/* No name is longer than its pattern, so the name always fits. */
static int expand_from(struct expansion *expansion, size_t used, const char *pattern)
{
    struct brace_group group;
    if (!find_group(pattern, &group)) {
        memcpy(expansion->name + used, pattern, strlen(pattern) + 1);
        return expansion->visit(expansion->context, expansion->name);
    }
    memcpy(expansion->name + used, pattern, (size_t)(group.open - pattern));
    used += (size_t)(group.open - pattern);

    struct slice choices = group.list;
    int64_t step = group.first <= group.last ? 1 : -1;
    for (uint64_t i = 0; i < group.count; i++) {
        char *end = expansion->name + used;
        size_t room = sizeof(expansion->name) - used;
        int added;
        if (group.list.size > 0) {
            struct slice choice = slice_split(&choices, ',');
            added = snprintf(end, room, "%.*s", SLICE_ARG(choice));
        } else {
            added = snprintf(end, room, "%0*" PRId64, group.width, group.first + step * (int64_t)i);
        }
        TRY(expand_from(expansion, used + (size_t)added, group.after));
    }
    return 0;
}

const char *braces_find(const char *pattern)
{
    struct brace_group group;
    return find_group(pattern, &group) ? group.open : NULL;
}

int braces_expand(const char *pattern, int (*visit)(void *context, const char *name), void *context,
                  struct error *error)
{
    if (strlen(pattern) > PATH_LIMIT)
        return error_system(error, -ENAMETOOLONG, "%.100s...", pattern);
    uint64_t count = 1;
    struct brace_group group;
    for (const char *rest = pattern; find_group(rest, &group); rest = group.after) {
        if (__builtin_mul_overflow(count, group.count, &count) || count > BRACES_NAME_LIMIT)
            return error_set(error, -E2BIG, "%s: names more than %d files", pattern,
                             BRACES_NAME_LIMIT);
    }
    struct expansion expansion = {.visit = visit, .context = context};
    return expand_from(&expansion, 0, pattern);
}
