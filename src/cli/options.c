#include "cli/options.h"

#include <ctype.h>
#include <limits.h>

#include "base/number.h"

enum {
    LONGEST_TIMEOUT_SECONDS = 24 * 60 * 60,
    MOST_CONNECTIONS = 1024,
};

struct option_spec {
    const char *name;
    const char *value; /* a placeholder in capitals, the choices in their enum's order, or NULL */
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

static bool set_ram_size(struct collection_options *options, char *value, int choice)
{
    options->ram_size_given = true;
    return options_parse_size(value, &options->ram_size);
}

static bool set_fetch(struct collection_options *options, char *value, int choice)
{
    options->fetch = (enum fetch_mode)choice;
    return choice >= 0;
}

static bool set_endpoint(struct collection_options *options, char *value, int choice)
{
    options->remote.endpoint = value;
    return true;
}

static bool set_region(struct collection_options *options, char *value, int choice)
{
    options->remote.region = value;
    return true;
}

static bool set_profile(struct collection_options *options, char *value, int choice)
{
    options->remote.profile = value;
    return true;
}

static bool set_anonymous(struct collection_options *options, char *value, int choice)
{
    options->remote.anonymous = true;
    return true;
}

static bool set_role(struct collection_options *options, char *value, int choice)
{
    options->remote.role = (enum role)(ROLE_CONTAINER + choice);
    return choice >= 0;
}

static bool set_addressing(struct collection_options *options, char *value, int choice)
{
    options->remote.addressing = (enum addressing)choice;
    return choice >= 0;
}

static bool set_ca_file(struct collection_options *options, char *value, int choice)
{
    options->remote.ca_file = value;
    return true;
}

static bool set_timeout(struct collection_options *options, char *value, int choice)
{
    char *end;
    double seconds = strtod(value, &end);
    if (*end || !(seconds >= 0.001 && seconds <= LONGEST_TIMEOUT_SECONDS))
        return false;
    options->remote.timeout_ms = (int64_t)(seconds * 1000);
    return true;
}

static bool set_connections(struct collection_options *options, char *value, int choice)
{
    int64_t count;
    if (!text_to_integer(text_of(value), &count) || count < 1 || count > MOST_CONNECTIONS)
        return false;
    options->remote.connections = (unsigned)count;
    return true;
}

static bool set_hedge(struct collection_options *options, char *value, int choice)
{
    options->remote.never_hedges = choice == 1;
    return choice >= 0;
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
    {"cache", "DIR", "the disk tier (default: with the index, for remote sources)", set_cache},
    {"cache_size", "SIZE", "takes K, M, G, T (default: half the free space)", set_cache_size},
    {"ram_size", "SIZE", "the RAM tier (default: an eighth of the memory)", set_ram_size},
    {"fetch", "auto|samples|blocks", "what a miss fetches (default: auto)", set_fetch},
    {"endpoint", "URL", "an S3 server other than Amazon's", set_endpoint},
    {"region", "NAME", "the S3 region (default: found by asking)", set_region},
    {"profile", "NAME", "the profile in ~/.aws", set_profile},
    {"anonymous", NULL, "send S3 requests unsigned", set_anonymous},
    {"role", "container|instance", "take the credentials of this machine's role", set_role},
    {"addressing", "auto|path|virtual", "where a bucket's name goes in URLs", set_addressing},
    {"ca_file", "FILE", "the certificates that TLS trusts", set_ca_file},
    {"timeout", "SECONDS", "the longest wait on a store, up to a day (default: 60)", set_timeout},
    {"connections", "COUNT", "requests at once, up to 1,024 (default: 64)", set_connections},
    {"hedge", "on|off", "repeat a request that is slow (default: on)", set_hedge},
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
        if (!spec->value)
            return !value && spec->set(options, NULL, 0)
                       ? 0
                       : error_set(error, -EINVAL, "%s: takes no value", name);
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
        const char *value = specs[i].value;
        int used = fprintf(out, "  %s%s%s", specs[i].name, value ? "=" : "", value ? value : "");
        fprintf(out, "%*s%s\n", 32 - used, "", specs[i].help);
    }
}
