#include "cli/options.h"

#include <ctype.h>
#include <limits.h>

#include "base/number.h"

struct option_spec {
    const char *name;
    const char *value; /* a placeholder in capitals, or the choices in their enum's order */
    const char *help;
    /* Returns whether the value is acceptable. `choice` is its position among the choices. */
    bool (*set)(struct collection_options *options, char *value, int choice);
};

bool options_parse_size(const char *text, int64_t *size)
{
    static const char units[] = "KMGT";
    size_t digits = strspn(text, "0123456789");
    const char *rest = text + digits;
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    rest += unit != NULL;
    bool well_ended = !*rest || strcmp(rest, "B") == 0 || (unit && strcmp(rest, "iB") == 0);
    return well_ended && text_to_integer((struct text){text, digits}, size) &&
           !__builtin_mul_overflow(*size, (int64_t)1 << shift, size);
}

static bool is_free_name(const struct collection_options *options, const char *name)
{
    for (size_t i = 0; i < options->extra_count; i++) {
        if (strcmp(name, options->extras[i].name) == 0)
            return false;
    }
    return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0 && strcmp(name, RESERVED_NAME) != 0;
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
static bool set_index(struct collection_options *options, char *value, int choice)
{
    options->index_directory = value;
    return true;
}

static bool set_archives(struct collection_options *options, char *value, int choice)
{
    options->archives = (enum archive_mode)choice;
    options->archives_given = true;
    return choice >= 0;
}

static bool set_bucket(struct collection_options *options, char *value, int choice)
{
    options->bucket = value;
    return !strchr(value, '/') && strlen(value) <= PATH_LIMIT;
}

static bool set_io(struct collection_options *options, char *value, int choice)
{
    options->engine = (enum io_engine)choice;
    return choice >= 0;
}

static bool set_version(struct collection_options *options, char *value, int choice)
{
    options->version = value;
    return strspn(value, "0123456789abcdefABCDEF") == strlen(value);
}

static bool set_cache(struct collection_options *options, char *value, int choice)
{
    options->cache_directory = value;
    return true;
}

static bool set_cache_size(struct collection_options *options, char *value, int choice)
{
    options->cache_size_given = true;
    return options_parse_size(value, &options->cache_size);
}

static bool set_checksums(struct collection_options *options, char *value, int choice)
{
    options->skips_checksums = choice == 1;
    return choice >= 0;
}

static bool set_mount(struct collection_options *options, char *value, int choice)
{
    char *equals = strchr(value, '=');
    if (!equals || !equals[1] || options->extra_count == COLLECTION_EXTRA_LIMIT)
        return false;
    *equals = '\0';
    if (!is_free_name(options, value)) {
        *equals = '=';
        return false;
    }
    options->extras[options->extra_count].name = value;
    options->extras[options->extra_count++].location = equals + 1;
    return true;
}
#pragma GCC diagnostic pop

static const struct option_spec specs[] = {
    {"index", "DIR", "where the index lives (default: the user's cache)", set_index},
    {"archives", "dirs|merge|files", "how archives are shown (default: dirs)", set_archives},
    {"version", "N", "a version's number or id (default: the newest)", set_version},
    {"mount", "NAME=SOURCE", "another source, under a new plain NAME; up to 1,024", set_mount},
    {"cache", "DIR", "where compressed shards expand (default: with the index)", set_cache},
    {"cache_size", "SIZE", "takes K, M, G, T (default: half the free space)", set_cache_size},
    {"checksums", "on|off", "check samples as they are read (default: on)", set_checksums},
    {"bucket", "NAME", "the bucket in JSON manifests (default: SOURCE's name)", set_bucket},
    {"io", "auto|pread", "pread never uses io_uring (default: auto)", set_io},
};

/* mount(8) passes these along. The data is read-only, nosuid and nodev whatever they say. */
static const char *const ignored[] = {"defaults", "ro",   "rw",     "dev",
                                      "nodev",    "suid", "nosuid", "noatime"};

static int find_choice(const char *choices, const char *value)
{
    struct text rest = text_of(choices);
    for (int position = 0; rest.size > 0; position++) {
        if (text_is(text_split(&rest, '|'), value))
            return position;
    }
    return -1;
}

static int apply(char *option, struct collection_options *options, struct error *error)
{
    char *value = option;
    const char *name = strsep(&value, "=");
    for (size_t i = 0; i < COUNT_OF(ignored); i++) {
        if (!value && strcmp(name, ignored[i]) == 0)
            return 0;
    }
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        const struct option_spec *spec = &specs[i];
        if (strcmp(name, spec->name) != 0)
            continue;
        if (!value || !*value || !spec->set(options, value, find_choice(spec->value, value)))
            return error_set(error, -EINVAL, "%s=%s: expected %s=%s: %s", name, value ? value : "",
                             name, spec->value, spec->help);
        return 0;
    }
    return error_set(error, -EINVAL, "%s: unknown option", name);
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

int options_parse(char *list, struct collection_options *options, struct error *error)
{
    while (list) {
        char *option = split_option(&list);
        if (*option)
            TRY(apply(option, options, error));
    }
    return 0;
}

void options_print_help(FILE *out)
{
    fputs("\nOptions for -o, separated by commas:\n", out);
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        int used = fprintf(out, "  %s=%s", specs[i].name, specs[i].value);
        fprintf(out, "%*s%s\n", 29 - used, "", specs[i].help);
    }
}
