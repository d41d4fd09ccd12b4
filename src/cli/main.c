#include <sys/resource.h>

#include "base/log.h"
#include "base/number.h"
#include "cli/command.h"
#include "cli/mount.h"
#include "cli/suggest.h"
#include "cli/umount_helper.h"

enum {
    EXIT_USAGE = 2
};

static const struct command *const commands[] = {
    &mount_command,    &get_command,     &index_command,  &pack_command,
    &versions_command, &refresh_command, &verify_command, &prefetch_command,
    &stats_command,    &doctor_command,  &serve_command};

/* Options point into them, so they are never freed. */
static char **volatile saved_words;

static void print_overview(FILE *out)
{
    fputs("Usage: batchfs COMMAND [ARGUMENTS]\n\n", out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nEach command has --help. See also batchfs(1) and batchfs(5).\n", out);
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    }
    return NULL;
}

static void report_unknown(const char *name)
{
    struct suggestion suggestion = {.word = name};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        suggest_consider(&suggestion, slice_of(commands[i]->name));
    log_line("%s: unknown command%s", name, suggest_hint(&suggestion).text);
}

/* mount.fuse3 runs `batchfs SOURCE MOUNTPOINT -o OPTIONS`. A misspelt command is no such source. */
static bool is_bare_mount(int count, char **words)
{
    return count > 2 && (strpbrk(words[1], "/{") || access(words[1], F_OK) == 0);
}

/* The soft limit is kept low for the sake of select, which batchfs does not use. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int run(const struct command *command, bool is_bare, int count, char **words)
{
    struct arguments arguments = {.is_bare = is_bare};
    struct error error = {{0}};
    int result = arguments_parse(command, count, words, &arguments, &error);
    if (result == ARGUMENTS_WANT_HELP) {
        command_print_help(command);
        return EXIT_SUCCESS;
    }
    if (result < 0) {
        log_line("%s", error.message);
        fprintf(stderr, "Usage: batchfs %s %s\n", command->name, command->usage);
        return EXIT_USAGE;
    }
    result = command->run(&arguments, &error);
    if (result == 0 && fflush(stdout) != 0)
        result = error_system(&error, -errno, "standard output");
    if (result < 0 && error.message[0])
        log_line("%s", error.message);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* Every user can read a process's arguments. Returns a copy of them as they were, or NULL. */
static char **hide_secrets(int count, char **words)
{
    char **copies = calloc((size_t)count + 1, sizeof(*copies));
    saved_words = copies;
    for (int i = 0; copies && i < count; i++) {
        if (!(copies[i] = strdup(words[i])))
            return NULL;
        log_hide_secrets(words[i], "");
        size_t shown = strlen(words[i]);
        memset(words[i] + shown, 0, strlen(copies[i]) - shown);
    }
    return copies;
}

int main(int count, char **words)
{
    if (!(words = hide_secrets(count, words))) {
        log_line("out of memory");
        return EXIT_FAILURE;
    }
    raise_descriptor_limit();
    if (slice_starts_with(slice_of(program_invocation_short_name), slice_of("mount.")))
        return mount_helper_main(count, words);
    if (slice_starts_with(slice_of(program_invocation_short_name), slice_of("umount.")))
        return umount_helper_main(count, words);
    const char *first = count > 1 ? words[1] : "";
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(first, "--version") == 0) {
        puts("batchfs " BATCHFS_VERSION);
        return EXIT_SUCCESS;
    }
    const struct command *command = find_command(first);
    if (command)
        return run(command, false, count - 1, words + 1);
    if (is_bare_mount(count, words))
        return run(&mount_command, true, count, words);
    if (count > 1)
        report_unknown(first);
    print_overview(stderr);
    return EXIT_USAGE;
}
