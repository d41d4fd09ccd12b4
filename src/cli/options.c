#include "cli/options.h"

#include "base/number.h"

struct option_spec {
    const char *name;
    const char *value; /* a placeholder in capitals, or the choices in their enum's order */
    const char *help;
    /* Returns whether the value is acceptable. `choice` is its position among the choices. */
    bool (*set)(struct options *options, const char *value, int choice);
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
static bool set_index(struct options *options, const char *value, int choice)
{
    options->indexer.directory = value;
    return true;
}

static bool set_archives(struct options *options, const char *value, int choice)
{
    options->indexer.archives = (enum archive_mode)choice;
    return choice >= 0;
}

static bool set_bucket(struct options *options, const char *value, int choice)
{
    options->bucket = value;
    return !strchr(value, '/') && strlen(value) <= PATH_LIMIT;
}

static bool set_io(struct options *options, const char *value, int choice)
{
    options->engine = (enum io_engine)choice;
    return choice >= 0;
}
#pragma GCC diagnostic pop

static const struct option_spec specs[] = {
    {"index", "DIR", "where the index lives (default: the user's cache)", set_index},
    {"archives", "dirs|merge|files", "how archives are shown (default: dirs)", set_archives},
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

static int apply(char *option, struct options *options, struct error *error)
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
            return error_set(error, -EINVAL, "%s=%s: expected %s=%s", name, value ? value : "",
                             name, spec->value);
        return 0;
    }
    return error_set(error, -EINVAL, "%s: unknown option", name);
}

int options_parse(char *list, struct options *options, struct error *error)
{
    for (char *option; (option = strsep(&list, ","));) {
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
