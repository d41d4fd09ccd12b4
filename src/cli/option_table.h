/* Each of batchfs's own options, and where its value goes. */
#pragma once

#include "cli/options.h"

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
