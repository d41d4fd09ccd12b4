#include "fuse/mount.h"

#include <stdio.h>

#include "base/log.h"
#include "base/number.h"
#include "fuse/dispatch.h"
#include "fuse/handshake.h"
#include "fuse/refresh.h"
#include "fuse/workers.h"
#include "metrics/stats.h"

struct mount {
    struct filesystem filesystem;
    struct dispatcher *dispatcher;
    bool handles_signals;
    bool is_mounted;
};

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

static struct fuse_session *create_session(struct mount *mount, const char *source_name)
{
    AUTO(free) char *options = NULL;
    if (write_kernel_options(&mount->filesystem.options, source_name, &options) < 0)
        return NULL;

    char *words[] = {"batchfs", "-o", options, NULL};
    struct fuse_args arguments = FUSE_ARGS_INIT(COUNT_OF(words) - 1, words);
    struct fuse_session *session = fuse_session_new(
        &arguments, &dispatcher_callbacks, sizeof(dispatcher_callbacks), mount->dispatcher);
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
    struct fuse_session *session = mount->filesystem.session = create_session(mount, source_name);
    mount->handles_signals = session && fuse_set_signal_handlers(session) == 0;
    mount->is_mounted = mount->handles_signals && fuse_session_mount(session, mountpoint) == 0;
    mount_failure = NULL;
    return mount->is_mounted ? 0 : error_wrap(error, -EIO, "%s: cannot mount", mountpoint);
}

static int start_filesystem(struct filesystem *filesystem, struct dataset *dataset,
                            const struct mount_options *options)
{
    filesystem->options = *options;
    stats_start();
    pthread_mutex_init(&filesystem->error_cache.mutex, NULL);
    generations_start(&filesystem->generations);
    clock_gettime(CLOCK_REALTIME, &filesystem->mounted_at);
    TRY(generations_advance(&filesystem->generations, dataset));
    struct open_versions_options keeping = {OPEN_VERSIONS_IDLE_MS, workers_may_block};
    TRY(open_versions_create(dataset, keeping, &filesystem->versions));
    TRY(quota_create((uint64_t)options->user_memory, &filesystem->quota));
    TRY(user_node_cache_create(&filesystem->user_nodes));
    TRY(error_log_create(&filesystem->error_log));
    TRY(named_batches_create(&filesystem->named_batches));
    return prefetcher_start(&filesystem->prefetcher);
}

int mount_create(struct dataset *dataset, const char *mountpoint,
                 const struct mount_options *options, struct mount **mount, struct error *error)
{
    AUTO(mount_free) struct mount *created = calloc(1, sizeof(*created));
    if (!created)
        return error_no_memory(error);
    int result = start_filesystem(&created->filesystem, dataset, options);
    if (result == 0)
        result = dispatcher_create(&created->filesystem, &created->dispatcher);
    if (result < 0)
        return error_system(error, result, "%s", mountpoint);

    TRY(attach(created, dataset->submounts[0].source->name, mountpoint, error));
    result = handshake_run(created->filesystem.session);
    if (result == 0)
        result = refresher_start(&created->filesystem, &created->filesystem.refresher);
    if (result < 0)
        return error_system(error, result, "%s", mountpoint);
    *mount = TAKE(created);
    return 0;
}

int mount_serve(struct mount *mount, struct error *error)
{
    int result = workers_run(mount->filesystem.session, &mount->filesystem.is_ending);
    return result < 0 ? error_system(error, result, "/dev/fuse") : 0;
}

struct open_versions *mount_versions(struct mount *mount)
{
    return mount->filesystem.versions;
}

void mount_free(struct mount *mount)
{
    struct filesystem *filesystem = &mount->filesystem;
    if (mount->is_mounted) {
        refresher_stop_notifications(filesystem->refresher);
        fuse_session_unmount(filesystem->session);
    }
    if (mount->handles_signals)
        fuse_remove_signal_handlers(filesystem->session);
    refresher_stop(filesystem->refresher);
    cleanup_dispatcher_free(&mount->dispatcher);
    named_batches_free(filesystem->named_batches);
    prefetcher_stop(filesystem->prefetcher);
    user_node_cache_free(filesystem->user_nodes);
    quota_free(filesystem->quota);
    error_log_free(filesystem->error_log);
    open_versions_free(filesystem->versions);
    generations_end(&filesystem->generations);
    if (filesystem->session)
        fuse_session_destroy(filesystem->session);
    free(mount);
}
