#include "cli/command.h"

#include <getopt.h>

enum {
    OPERAND = 1,        /* what getopt gives for one */
    FIRST_LONG = 0x100, /* a long flag's value is this times its enum flag */
};

static const struct option long_flags[] = {
    {"help", no_argument, NULL, 'h'},
    {"options", required_argument, NULL, FIRST_LONG *FLAG_OPTIONS},
    {"foreground", no_argument, NULL, FIRST_LONG *FLAG_FOREGROUND},
    {"publish", no_argument, NULL, FIRST_LONG *FLAG_PUBLISH},
    {"checksum", no_argument, NULL, FIRST_LONG *FLAG_CHECKSUM},
    {"no-checksum", no_argument, NULL, FIRST_LONG *FLAG_NO_CHECKSUM},
    {"keep", required_argument, NULL, FIRST_LONG *FLAG_KEEP},
    {"shard-size", required_argument, NULL, FIRST_LONG *FLAG_SHARD_SIZE},
    {"shuffle", required_argument, NULL, FIRST_LONG *FLAG_SHUFFLE},
    {"wait", no_argument, NULL, FIRST_LONG *FLAG_WAIT},
    {"json", no_argument, NULL, FIRST_LONG *FLAG_JSON},
    {"need", required_argument, NULL, FIRST_LONG *FLAG_NEED},
    {"seconds", required_argument, NULL, FIRST_LONG *FLAG_SECONDS},
    {0},
};

static int add_operand(const struct command *command, char *operand, struct arguments *arguments,
                       struct error *error)
{
    if (arguments->operand_count == command->most_operands)
        return error_set(error, -EINVAL,
                         "%s: one argument too many; a brace range needs quotes around it",
                         operand);
    arguments->operands[arguments->operand_count++] = operand;
    return 0;
}

static int apply_value(unsigned flag, char *value, struct arguments *arguments, struct error *error)
{
    int64_t number = 0;
    switch (flag) {
    case FLAG_OPTIONS:
        return options_parse(value, &arguments->options, error);
    case FLAG_KEEP:
        if (!slice_to_integer(slice_of(value), &number) || number < 1)
            return error_set(error, -EINVAL, "--keep %s: expected a count of at least 1", value);
        arguments->keep = (uint64_t)number;
        return 0;
    case FLAG_SHARD_SIZE:
        if (!options_parse_size(value, &number) || number < 1)
            return error_set(error, -EINVAL, "--shard-size %s: expected a size such as 256M",
                             value);
        arguments->shard_size = (uint64_t)number;
        return 0;
    case FLAG_SHUFFLE:
        if (!slice_to_integer(slice_of(value), &number) || number < 0)
            return error_set(error, -EINVAL, "--shuffle %s: expected a whole number as the seed",
                             value);
        arguments->seed = (uint64_t)number;
        return 0;
    case FLAG_NEED:
        if (!options_parse_real(value, 0.001, 1e12, &arguments->need))
            return error_set(error, -EINVAL, "--need %s: expected samples a second, such as 5000",
                             value);
        return 0;
    case FLAG_SECONDS:
        if (!options_parse_real(value, 0.1, 3600, &arguments->seconds))
            return error_set(error, -EINVAL, "--seconds %s: expected 0.1 to 3600", value);
        return 0;
    default:
        return 0;
    }
}

static unsigned flag_of(int found)
{
    if (found == 'o')
        return FLAG_OPTIONS;
    return found == 'f' ? FLAG_FOREGROUND : (unsigned)found / FIRST_LONG;
}

int arguments_parse(const struct command *command, int count, char **words,
                    struct arguments *arguments, struct error *error)
{
    for (;;) {
        const char *word = words[optind];
        int found = getopt_long(count, words, "-:ho:f", long_flags, NULL);
        unsigned flag = flag_of(found) & command->flags;
        if (found == -1)
            break;
        if (found == 'h')
            return ARGUMENTS_WANT_HELP;
        if (found != OPERAND && flag == 0)
            return error_set(error, -EINVAL, "%s: %s", word,
                             found == ':' ? "needs a value" : "unknown flag");
        arguments->given |= flag;
        TRY(found == OPERAND ? add_operand(command, optarg, arguments, error)
                             : apply_value(flag, optarg, arguments, error));
    }
    for (; optind < count; optind++)
        TRY(add_operand(command, words[optind], arguments, error));
    if (arguments->operand_count < command->fewest_operands)
        return error_set(error, -EINVAL, "%s: an argument is missing", command->name);
    return command->check ? command->check(arguments, error) : 0;
}

void command_print_help(const struct command *command)
{
    printf("Usage: batchfs %s %s\n\n%s\n%s", command->name, command->usage, command->summary,
           command->details);
    if (command->flags & FLAG_OPTIONS)
        options_print_help(command->option_use);
}
