#include "fuse/mount.h"

#include <stdio.h>

#include "base/log.h"
#include "base/number.h"
#include "fuse/dispatch.h"
#include "fuse/workers.h"

struct mount {
    struct dispatcher *dispatcher;
    struct fuse_session *session;
    bool handles_signals;
    bool is_mounted;
};

static void on_init(void *dispatcher, struct fuse_conn_info *connection)
{
    (void)dispatcher;
    connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
    /* Nothing changes under a node id, so reads need not ask for attributes first. */
    connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;
    /* A stream's start is where its first read is, so reads must arrive in order. */
    connection->want &= ~(unsigned)FUSE_CAP_ASYNC_DIO;
    /* Loaders list what they are going to open, and each lookup spared is a round trip. */
    connection->want &= ~(unsigned)FUSE_CAP_READDIRPLUS_AUTO;
    connection->max_background = WORKERS_MOST;
}

/* libfuse gives its log no context. While a mount is being made, its last line goes here. */
static _Thread_local struct error *mount_failure;

__attribute__((format(printf, 2, 0))) static void
log_from_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
    (void)level;
    char line[1024];
    vsnprintf(line, sizeof(line), format, arguments);
    if (mount_failure)
        error_write(mount_failure, "%.*s", SLICE_ARG(slice_trim(slice_of(line))));
    else
        log_line("%.*s", SLICE_ARG(slice_trim(slice_of(line))));
}

static int write_kernel_options(const struct mount_options *given, const char *source_name,
                                char **options)
{
    AUTO(free) char *name = NULL;
    if (asprintf(&name, "fsname=%s", given->name ? given->name : source_name) < 0)
        return -ENOMEM;
    TRY(fuse_opt_add_opt(options, "subtype=batchfs,nosuid,nodev,noatime"));
    if (given->allow_other)
        TRY(fuse_opt_add_opt(options, "allow_other,default_permissions"));
    else if (given->allow_root)
        TRY(fuse_opt_add_opt(options, "allow_root"));
    if (given->noexec)
        TRY(fuse_opt_add_opt(options, "noexec"));
    return fuse_opt_add_opt_escaped(options, name);
}

static struct fuse_session *create_session(struct dispatcher *dispatcher, const char *source_name)
{
    AUTO(free) char *options = NULL;
    if (write_kernel_options(&dispatcher->filesystem.options, source_name, &options) < 0)
        return NULL;

    struct fuse_lowlevel_ops callbacks = {.init = on_init};
    dispatch_add_name_callbacks(&callbacks);
    dispatch_add_file_callbacks(&callbacks);
    char *words[] = {"batchfs", "-o", options, NULL};
    struct fuse_args arguments = FUSE_ARGS_INIT(COUNT_OF(words) - 1, words);
    struct fuse_session *session =
        fuse_session_new(&arguments, &callbacks, sizeof(callbacks), dispatcher);
    fuse_opt_free_args(&arguments);
    return session;
}

static int attach(struct mount *mount, const char *source_name, const char *mountpoint,
                  struct error *error)
{
    /* fusermount3 writes its own reason to standard error. */
    error_write(error, "fusermount3 refused, or is not installed");
    mount_failure = error;
    fuse_set_log_func(log_from_libfuse);
    mount->session = create_session(mount->dispatcher, source_name);
    mount->dispatcher->session = mount->session;
    mount->handles_signals = mount->session && fuse_set_signal_handlers(mount->session) == 0;
    mount->is_mounted =
        mount->handles_signals && fuse_session_mount(mount->session, mountpoint) == 0;
    mount_failure = NULL;
    return mount->is_mounted ? 0 : error_wrap(error, -EIO, "%s: cannot mount", mountpoint);
}

int mount_create(struct dataset *dataset, const char *mountpoint,
                 const struct mount_options *options, struct mount **mount, struct error *error)
{
    AUTO(mount_free) struct mount *created = calloc(1, sizeof(*created));
    if (!created)
        return error_no_memory(error);
    int result = dispatcher_create(dataset, options, &created->dispatcher);
    if (result < 0)
        return error_system(error, result, "%s", mountpoint);

    TRY(attach(created, dataset->submounts[0].source->name, mountpoint, error));
    struct filesystem *filesystem = &created->dispatcher->filesystem;
    result = refresher_start(filesystem, created->session, &filesystem->refresher);
    if (result < 0)
        return error_system(error, result, "%s", mountpoint);
    *mount = TAKE(created);
    return 0;
}

int mount_serve(struct mount *mount, struct error *error)
{
    struct workers *workers;
    if (workers_create(mount->session, &workers) < 0)
        return error_no_memory(error);
    int result = workers_run(workers);
    interrupts_dismiss_all(mount->dispatcher->interrupts);
    workers_free(workers);
    return result < 0 ? error_system(error, result, "/dev/fuse") : 0;
}

struct dataset *mount_dataset(struct mount *mount)
{
    AUTO(generation_unref)
    struct generation *generation = generations_current(&mount->dispatcher->filesystem.generations);
    return dataset_ref(generation->dataset);
}

void mount_free(struct mount *mount)
{
    if (mount->is_mounted) {
        refresher_stop_notifications(mount->dispatcher->filesystem.refresher);
        fuse_session_unmount(mount->session);
    }
    if (mount->handles_signals)
        fuse_remove_signal_handlers(mount->session);
    cleanup_dispatcher_free(&mount->dispatcher);
    if (mount->session)
        fuse_session_destroy(mount->session);
    free(mount);
}
