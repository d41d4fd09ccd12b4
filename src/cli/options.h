/* The `-o` options. One table, in option_table.c, drives both their parsing and `--help`. */
#pragma once

#include <stdio.h>

#include "dataset/source_set.h"
#include "fuse/mount.h"

/* A zeroed struct gives the defaults. */
struct options {
    struct source_set_options source_set;
    struct mount_options mount;
    bool source_may_be_absent; /* fstab's `nofail` */
    bool skips_unknown;        /* mount(8)'s `-s` */
};

/* Applies a comma-separated list, which it cuts up and `options` then borrows from. */
int options_parse(char *list, struct options *options, struct error *error);

/* Bytes, or with K, M, G or T, powers of 1,024. */
bool options_parse_size(const char *text, int64_t *size);

bool options_parse_real(const char *text, double least, double most, double *number);

void options_print_help(FILE *out);
