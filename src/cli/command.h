/* A subcommand: what it accepts, and how it runs. */
#pragma once

#include "cli/options.h"

enum flag {
    FLAG_OPTIONS = 1 << 0,
    FLAG_FOREGROUND = 1 << 1,
};

struct arguments {
    char *operands[2];
    int operand_count;
    struct options options;
    bool foreground;
};

struct command {
    const char *name;
    const char *usage;
    const char *summary;
    const char *details;
    int fewest_operands;
    int most_operands;
    unsigned flags;
    /* A failure that has already been reported leaves `error` empty. */
    int (*run)(const struct arguments *arguments, struct error *error);
};

extern const struct command mount_command;
extern const struct command get_command;
extern const struct command index_command;

enum {
    ARGUMENTS_WANT_HELP = 1
};

/* `words[0]` is skipped. Returns 0, ARGUMENTS_WANT_HELP or -EINVAL. */
int arguments_parse(const struct command *command, int count, char **words,
                    struct arguments *arguments, struct error *error);
void command_print_help(const struct command *command);
