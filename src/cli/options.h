/* The `-o` options. One table drives both their parsing and `--help`. */
#pragma once

#include <stdio.h>

#include "dataset/collection.h"

/* Applies a comma-separated list, which it cuts up and `options` then borrows from. */
int options_parse(char *list, struct collection_options *options, struct error *error);

/* Bytes, or with K, M, G or T, powers of 1,024. */
bool options_parse_size(const char *text, int64_t *size);

void options_print_help(FILE *out);
