#include "fuse/mount.h"

#include <stdio.h>

#include "base/log.h"
#include "base/number.h"
#include "fuse/dispatch.h"

enum {
    /* Each may hold 3 MiB of buffers. */
    FEWEST_THREADS = 32,
    BACKGROUND_REQUESTS = 64,
};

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
    connection->max_background = BACKGROUND_REQUESTS;
}

__attribute__((format(printf, 2, 0))) static void
log_from_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
    (void)level;
    char line[1024];
    vsnprintf(line, sizeof(line), format, arguments);
    log_line("%.*s", TEXT_ARG(text_trim(text_of(line))));
}

static struct fuse_session *create_session(struct dispatcher *dispatcher, const char *source_name)
{
    AUTO(free) char *name = NULL;
    AUTO(free) char *options = NULL;
    if (asprintf(&name, "fsname=%s", source_name) < 0 ||
        fuse_opt_add_opt(&options, "subtype=batchfs,nosuid,nodev,noatime") < 0 ||
        fuse_opt_add_opt_escaped(&options, name) < 0)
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

int mount_create(struct dataset *dataset, const char *mountpoint, struct mount **mount,
                 struct error *error)
{
    AUTO(mount_free) struct mount *created = calloc(1, sizeof(*created));
    if (!created)
        return error_no_memory(error);
    int result = dispatcher_create(dataset, &created->dispatcher);
    if (result < 0)
        return error_system(error, result, "%s", mountpoint);

    fuse_set_log_func(log_from_libfuse);
    created->session = create_session(created->dispatcher, dataset->parts[0].source->name);
    created->handles_signals = created->session && fuse_set_signal_handlers(created->session) == 0;
    created->is_mounted =
        created->handles_signals && fuse_session_mount(created->session, mountpoint) == 0;
    if (!created->is_mounted)
        return error_set(error, -EIO, "%s: cannot mount; batchfs needs /dev/fuse and fusermount3",
                         mountpoint);
    struct dispatcher *dispatcher = created->dispatcher;
    result = refresher_start(&dispatcher->filesystem.generations, created->session,
                             &dispatcher->refresher);
    if (result < 0)
        return error_system(error, result, "%s", mountpoint);
    *mount = TAKE(created);
    return 0;
}

static int run_workers(struct fuse_session *session)
{
    unsigned threads = (unsigned)MAX(sysconf(_SC_NPROCESSORS_ONLN), FEWEST_THREADS);
#if FUSE_USE_VERSION >= 312
    struct fuse_loop_config *config = fuse_loop_cfg_create();
    if (!config)
        return -ENOMEM;
    fuse_loop_cfg_set_max_threads(config, threads);
    int result = fuse_session_loop_mt(session, config);
    fuse_loop_cfg_destroy(config);
    return result;
#else
    return fuse_session_loop_mt(session, &(struct fuse_loop_config){.max_idle_threads = threads});
#endif
}

int mount_serve(struct mount *mount, struct error *error)
{
    int result = run_workers(mount->session);
    /* A positive result is the signal that asked for the end. */
    return result < 0 ? error_system(error, result, "/dev/fuse") : 0;
}

void mount_free(struct mount *mount)
{
    if (mount->is_mounted)
        fuse_session_unmount(mount->session);
    if (mount->handles_signals)
        fuse_remove_signal_handlers(mount->session);
    cleanup_dispatcher_free(&mount->dispatcher);
    if (mount->session)
        fuse_session_destroy(mount->session);
    free(mount);
}
