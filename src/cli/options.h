/* The `-o` options. One table drives both their parsing and `--help`. */
#pragma once

#include <stdio.h>

#include "scan/indexer.h"

struct options {
    struct indexer_options indexer;
    enum io_engine engine;
    const char *bucket;
};

/* Applies a comma-separated list, which it cuts up and `options` then borrows from. */
int options_parse(char *list, struct options *options, struct error *error);

void options_print_help(FILE *out);
