#include "cli/options.h"

#include <ctype.h>

#include "base/number.h"
#include "cli/option_table.h"
#include "cli/suggest.h"

/* What fstab may hold for any file system. The data is read-only, nosuid and nodev whatever these
 * say, and `ro` is kept from the kernel, which would refuse to open the control files. */
static const char generic_names[] =
    "defaults|ro|rw|auto|noauto|nofail|_netdev|user|nouser|users|owner|group|exec|noexec|suid|"
    "nosuid|dev|nodev|atime|noatime|diratime|nodiratime|relatime|norelatime|strictatime|"
    "nostrictatime|lazytime|nolazytime|sync|async|dirsync|iversion|noiversion|mand|nomand|silent|"
    "loud|comment|default_permissions|nonempty";

bool options_parse_size(const char *text, int64_t *size)
{
    static const char units[] = "KMGT";
    size_t digits = strspn(text, "0123456789");
    const char *rest = text + digits;
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    rest += unit != NULL;
    bool well_ended = !*rest || strcmp(rest, "B") == 0 || (unit && strcmp(rest, "iB") == 0);
    return well_ended && slice_to_integer((struct slice){text, digits}, size) &&
           !__builtin_mul_overflow(*size, (int64_t)1 << shift, size);
}

bool options_parse_real(const char *text, double least, double most, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return !*end && *number >= least && *number <= most;
}

static int find_choice(const char *choices, const char *value)
{
    struct slice rest = slice_of(choices);
    for (int position = 0; rest.size > 0; position++) {
        if (slice_is(slice_split(&rest, '|'), value))
            return position;
    }
    return -1;
}

static bool apply_generic(const char *name, const char *value, struct options *options)
{
    if (strncasecmp(name, "x-", 2) == 0)
        return true;
    if (value)
        return strcmp(name, "user") == 0 || strcmp(name, "comment") == 0;
    if (strcmp(name, "nofail") == 0)
        options->source_may_be_absent = true;
    if (strcmp(name, "exec") == 0 || strcmp(name, "noexec") == 0)
        options->mount.noexec = name[0] == 'n';
    return find_choice(generic_names, name) >= 0;
}

static int apply_own(const struct option_spec *spec, char *text, struct options *options,
                     struct error *error)
{
    if (!spec->value && text)
        return error_set(error, -EINVAL, "%s: takes no value", spec->name);
    struct option_value value = {text, text ? find_choice(spec->value, text) : -1};
    bool lacks_value = spec->value && (!text || !*text);
    if (lacks_value || !spec->set((char *)options + spec->field, value))
        return error_set(error, -EINVAL, "%s=%s: expected %s=%s: %s", spec->name, text ? text : "",
                         spec->name, spec->value, spec->help);
    if (spec->given)
        *(bool *)((char *)options + spec->given) = true;
    return 0;
}

static int refuse_unknown(const char *name, struct error *error)
{
    if (strcmp(name, "remount") == 0)
        return error_set(error, -EINVAL, "remount: not supported; unmount, and mount again");
    if (find_choice(generic_names, name) >= 0)
        return error_set(error, -EINVAL, "%s: takes no value", name);
    struct suggestion suggestion = {.word = name};
    for (const struct option_spec *spec = option_specs; spec->name; spec++)
        suggest_consider(&suggestion, slice_of(spec->name));
    for (struct slice rest = slice_of(generic_names); rest.size > 0;)
        suggest_consider(&suggestion, slice_split(&rest, '|'));
    return error_set(error, -EINVAL, "%s: unknown option%s", name, suggest_hint(&suggestion).text);
}

static int apply(char *option, struct options *options, struct error *error)
{
    char *value = option;
    const char *name = strsep(&value, "=");
    for (const struct option_spec *spec = option_specs; spec->name; spec++) {
        if (strcmp(name, spec->name) == 0)
            return apply_own(spec, value, options, error);
    }
    if (apply_generic(name, value, options))
        return 0;
    return options->skips_unknown ? 0 : refuse_unknown(name, error);
}

/* A comma inside braces belongs to a pattern. */
static char *split_option(char **list)
{
    char *option = *list;
    char *end = option;
    for (; *end && *end != ','; end++) {
        if (*end == '{' && end[1 + strcspn(end + 1, "{}=")] == '}')
            end = strchr(end, '}');
    }
    *list = *end ? end + 1 : NULL;
    *end = '\0';
    return option;
}

int options_parse(char *list, struct options *options, struct error *error)
{
    while (list) {
        char *option = split_option(&list);
        if (*option)
            TRY(apply(option, options, error));
    }
    return 0;
}

void options_print_help(enum option_use command)
{
    puts("\nOptions for -o, separated by commas:");
    for (const struct option_spec *spec = option_specs; spec->name; spec++) {
        if (!(spec->commands & command))
            continue;
        const char *value = spec->value;
        int used = printf("  %s%s%s", spec->name, value ? "=" : "", value ? value : "");
        printf("%*s%s\n", 32 - used, "", spec->help);
    }
}
