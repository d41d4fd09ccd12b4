/* batchfs under the name mount.TYPE, with the flags and exit statuses of mount(8). */
#include <fcntl.h>
#include <getopt.h>
#include <sched.h>
#include <syslog.h>

#include "base/log.h"
#include "cli/daemon.h"
#include "cli/mount.h"

#define USAGE "Usage: mount.batchfs SOURCE MOUNTPOINT [-sfnv] [-N NAMESPACE] [-o OPTIONS]\n"
#define FLAGS ":sfnvhN:o:t:"

enum {
    EXIT_WRONG_INVOCATION = 1,
    EXIT_SYSTEM_ERROR = 2,
    EXIT_MOUNT_FAILURE = 32,
};

struct invocation {
    struct options options;
    const char *namespace;
    bool is_fake;
    bool is_verbose;
    bool wants_help;
};

static int next_flag(int count, char **words)
{
    static const struct option long_flags[] = {{"help", no_argument, NULL, 'h'}, {0}};
    return getopt_long(count, words, FLAGS, long_flags, NULL);
}

static int parse_flags(int count, char **words, struct invocation *invocation, struct error *error)
{
    for (int flag; (flag = next_flag(count, words)) != -1;) {
        if (flag == '?' || flag == ':')
            return error_set(error, -EINVAL, "%s: %s", words[optind - 1],
                             flag == ':' ? "needs a value" : "unknown flag");
        if (flag == 'N')
            invocation->namespace = optarg;
        invocation->options.skips_unknown |= flag == 's';
        invocation->is_fake |= flag == 'f';
        invocation->is_verbose |= flag == 'v';
        invocation->wants_help |= flag == 'h';
    }
    if (count - optind != 2 && !invocation->wants_help)
        return error_set(error, -EINVAL, "expected a source and a mount point");
    return 0;
}

/* A second pass, since -s may come after them. */
static int parse_options(int count, char **words, struct options *options, struct error *error)
{
    optind = 0;
    for (int flag; (flag = next_flag(count, words)) != -1;) {
        if (flag == 'o')
            TRY(options_parse(optarg, options, error));
    }
    return 0;
}

static int enter_namespace(const char *path, struct error *error)
{
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || setns(fd, CLONE_NEWNS) < 0 ? error_system(error, -errno, "-N %s", path) : 0;
}

/* At boot nobody may be reading standard error. */
static int report(const char *mountpoint, const struct error *error, int status)
{
    if (error->message[0]) {
        log_line("%s", error->message);
        daemon_log(LOG_ERR, mountpoint, "failed: ", error->message);
    }
    return status;
}

int mount_helper_main(int count, char **words)
{
    struct invocation invocation = {0};
    struct error error = {{0}};
    if (parse_flags(count, words, &invocation, &error) < 0) {
        log_line("%s", error.message);
        fputs(USAGE, stderr);
        return EXIT_WRONG_INVOCATION;
    }
    if (invocation.wants_help) {
        fputs(USAGE, stdout);
        options_print_help(FOR_MOUNT);
        return EXIT_SUCCESS;
    }
    struct mount_request request = {
        .source = words[optind],
        .mountpoint = words[optind + 1],
        .options = &invocation.options,
        .is_from_mount8 = true,
    };
    if (parse_options(count, words, &invocation.options, &error) < 0)
        return report(request.mountpoint, &error, EXIT_WRONG_INVOCATION);
    if (invocation.namespace && enter_namespace(invocation.namespace, &error) < 0)
        return report(request.mountpoint, &error, EXIT_SYSTEM_ERROR);
    if (invocation.is_verbose)
        log_line("%s: %s", request.mountpoint,
                 invocation.is_fake ? "the options are valid" : "mounting, unless it is served");
    if (!invocation.is_fake && mount_run(&request, &error) < 0)
        return report(request.mountpoint, &error, EXIT_MOUNT_FAILURE);
    return EXIT_SUCCESS;
}
