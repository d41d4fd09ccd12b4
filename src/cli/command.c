#include "cli/command.h"

#include <getopt.h>

static int apply_flag(const struct command *command, int flag, const char *word,
                      struct arguments *arguments, struct error *error)
{
    if (flag == 1) {
        if (arguments->operand_count == command->most_operands)
            return error_set(error, -EINVAL,
                             "%s: one argument too many; a brace range needs quotes around it",
                             optarg);
        arguments->operands[arguments->operand_count++] = optarg;
        return 0;
    }
    if (flag == 'o' && command->flags & FLAG_OPTIONS)
        return options_parse(optarg, &arguments->options, error);
    if (flag == 'f' && command->flags & FLAG_FOREGROUND) {
        arguments->foreground = true;
        return 0;
    }
    return error_set(error, -EINVAL, "%s: %s", word,
                     flag == ':' ? "needs a value" : "unknown flag");
}

int arguments_parse(const struct command *command, int count, char **words,
                    struct arguments *arguments, struct error *error)
{
    static const struct option long_flags[] = {
        {"help", no_argument, NULL, 'h'},
        {"foreground", no_argument, NULL, 'f'},
        {"options", required_argument, NULL, 'o'},
        {0},
    };
    for (;;) {
        const char *word = words[optind];
        int flag = getopt_long(count, words, "-:ho:f", long_flags, NULL);
        if (flag == -1)
            break;
        if (flag == 'h')
            return ARGUMENTS_WANT_HELP;
        TRY(apply_flag(command, flag, word, arguments, error));
    }
    for (; optind < count; optind++) {
        optarg = words[optind];
        TRY(apply_flag(command, 1, optarg, arguments, error));
    }
    if (arguments->operand_count < command->fewest_operands)
        return error_set(error, -EINVAL, "%s: an argument is missing", command->name);
    return 0;
}

void command_print_help(const struct command *command)
{
    printf("Usage: batchfs %s %s\n\n%s\n%s", command->name, command->usage, command->summary,
           command->details);
    if (command->flags & FLAG_OPTIONS)
        options_print_help(stdout);
}
