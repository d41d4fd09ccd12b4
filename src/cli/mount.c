#include "cli/mount.h"

#include <sys/statfs.h>
#include <syslog.h>

#include "base/log.h"
#include "base/number.h"
#include "cli/command.h"
#include "cli/daemon.h"
#include "cli/daemon_init.h"
#include "cli/mount_name.h"
#include "cli/mount_point.h"
#include "cli/umount_helper.h"
#include "server/server.h"

enum {
    ALREADY_MOUNTED = 1
};

/* Returns 0 if it is free, or ALREADY_MOUNTED. One mount never hides another of ours. */
static int check_mount_point(const struct mount_request *request, struct error *error)
{
    AUTO(free) char *mounted = NULL;
    TRY(mount_point_prepare(request->mountpoint, &mounted, error));
    if (!mounted)
        return 0;
    AUTO(free) char *name = mount_name_of(request->source);
    if (request->is_from_mount8 && name && mount_names_agree(name, mounted))
        return ALREADY_MOUNTED;
    return error_set(error, -EBUSY, "mount point %s: %s is already mounted there",
                     request->mountpoint, mounted);
}

/* Leaves `*mount` NULL if another process has mounted the source meanwhile. */
static int open_and_mount(const struct mount_request *request, struct source_set *source_set,
                          struct mount **mount, struct error *error)
{
    AUTO(dataset_unref) struct dataset *dataset = NULL;
    TRY(daemon_open_dataset(source_set, &dataset, error));
    /* Indexing may have taken long. */
    int result = check_mount_point(request, error);
    if (result != 0)
        return MIN(result, 0);
    AUTO(free)
    char *name = request->is_from_mount8
                     ? mount_name_of(request->source)
                     : mount_name_without_prefix(source_set->submounts[0].source);
    struct mount_options options = request->options->mount;
    options.name = name;
    umount_helper_enable(source_set->mountpoints[0]);
    return mount_create(dataset, source_set->mountpoints[0], &options, mount, error);
}

static struct dataset *current_dataset(void *mount)
{
    return mount_dataset(mount);
}

/* `daemon` is NULL in the foreground. */
static int serve(const struct mount_request *request, struct daemon *daemon, struct error *error)
{
    const struct source_set_options *options = &request->options->source_set;
    AUTO(source_set_close) struct source_set *source_set = NULL;
    AUTO(mount_free) struct mount *mount = NULL;
    AUTO(server_free) struct server *server = NULL;
    if (options->cluster.listen)
        TRY(server_open(&options->cluster, request->options->mount.user_memory, &server, error));
    TRY(source_set_open(request->source, options, &source_set, error));
    source_set->options.reads_permissions = request->options->mount.allow_other;
    TRY(source_set_expect_mount(source_set, request->mountpoint, error));
    TRY(open_and_mount(request, source_set, &mount, error));
    if (mount)
        umount_helper_register(source_set->mountpoints[0]);
    if (mount && server)
        TRY(server_start(server, current_dataset, mount, error));
    if (daemon)
        daemon_detach(daemon);
    if (!mount)
        return 0;
    const char *where = source_set->mountpoints[0];
    if (daemon)
        daemon_log(LOG_INFO, where, "serving ", source_set->submounts[0].source->name);
    if (server)
        log_line("listening on %s", server_address(server));
    TRY(mount_serve(mount, error));
    if (daemon)
        daemon_log(LOG_INFO, where, "unmounted", "");
    return 0;
}

int mount_run(const struct mount_request *request, struct error *error)
{
    int result = check_mount_point(request, error);
    if (result != 0)
        return MIN(result, 0);
    if (request->is_from_mount8 && request->options->source_may_be_absent &&
        mount_source_is_absent(request->source)) {
        log_line("%s: does not exist, which nofail allows; not mounted", request->source);
        return 0;
    }
    if (request->in_foreground)
        return serve(request, NULL, error);

    struct daemon daemon = {0};
    TRY(daemon_fork(&daemon, error));
    if (!daemon.is_parent)
        return serve(request, &daemon, error);
    struct statfs answer;
    if (statfs(request->mountpoint, &answer) < 0)
        return error_system(error, -errno, "%s", request->mountpoint);
    return 0;
}

static int run_mount(const struct arguments *arguments, struct error *error)
{
    struct mount_request request = {
        .source = arguments->operands[0],
        .mountpoint = arguments->operands[1],
        .options = &arguments->options,
        .in_foreground = arguments->given & FLAG_FOREGROUND,
        .is_from_mount8 = arguments->is_bare,
    };
    return mount_run(&request, error);
}

const struct command mount_command = {
    .name = "mount",
    .usage = "SOURCE MOUNTPOINT [-o OPTIONS] [-f]",
    .summary = "Mount a dataset, indexing it first if it has no index.",
    .details =
        "SOURCE is a directory, an archive, s3://BUCKET/PREFIX or an http(s):// URL, and may\n"
        "hold a quoted brace range: 'train-{000..127}.tar'. It returns once the mount\n"
        "serves. `umount` or `fusermount3 -u` ends it. For fstab, see mount.batchfs(8).\n\n"
        "  -f, --foreground           stay in the foreground, and log to standard error\n",
    .fewest_operands = 2,
    .most_operands = 2,
    .flags = FLAG_OPTIONS | FLAG_FOREGROUND,
    .option_use = FOR_MOUNT,
    .run = run_mount,
};
