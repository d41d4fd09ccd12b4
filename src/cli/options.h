/* The `-o` options. One table drives both their parsing and `--help`. */
#pragma once

#include "dataset/source_set.h"
#include "fuse/mount.h"

/* Every command that takes -o accepts every option, but lists only those that it uses. */
enum option_use {
    FOR_INDEX = 1 << 0,
    FOR_VERSIONS = 1 << 1,
    FOR_VERIFY = 1 << 2,
    FOR_PACK = 1 << 3,
    FOR_SERVE = 1 << 4,
    FOR_MOUNT = 1 << 5,
    FOR_REMOVE = 1 << 6,
    FOR_DAEMONS = FOR_SERVE | FOR_MOUNT,
    FOR_READERS = FOR_DAEMONS | FOR_PACK,
    FOR_ALL = FOR_READERS | FOR_INDEX | FOR_VERSIONS | FOR_VERIFY | FOR_REMOVE,
};

/* A zeroed struct gives the defaults. */
struct options {
    struct source_set_options source_set;
    struct mount_options mount;
    bool source_may_be_absent; /* fstab's `nofail` */
    bool skips_unknown;        /* mount(8)'s `-s` */
};

/* What an option was given. */
struct option_value {
    char *text; /* not empty; NULL for an option that takes none */
    int choice; /* its position among the choices, or -1 */
};

struct option_spec {
    const char *name;
    const char *value; /* a placeholder in capitals, the choices in their enum's order, or NULL */
    unsigned commands; /* enum option_use: whose help has this row */
    const char *help;
    /* Returns whether the value is acceptable. */
    bool (*set)(void *field, struct option_value value);
    size_t field; /* an offset in struct options */
    size_t given; /* likewise, of a bool to set; 0 for none */
};

/* Ends with a NULL name. */
extern const struct option_spec option_specs[];

/* Applies a comma-separated list, which it cuts up and `options` then borrows from. */
int options_parse(char *list, struct options *options, struct error *error);

bool options_parse_real(const char *text, double least, double most, double *number);

void options_print_help(enum option_use command);
