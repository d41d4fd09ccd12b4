#include "client/client.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/lock.h"
#include "base/number.h"
#include "client/process.h"
#include "client/request.h"
#include "io/sigbus.h"

/* For smaller samples, opening a file for each costs more than the copy through the mount. */
#define SMALLEST_DIRECT_MEAN (16 * KIB)

enum {
    MOST_OPEN_FILES = 4096
};

DEFINE_CLEANUP(struct batchfs, batchfs_close)

static int open_control_file(const struct batchfs *client, const char *name)
{
    int fd = TEMP_FAILURE_RETRY(openat(client->root, name, O_RDONLY | O_CLOEXEC));
    return fd < 0 ? error_system(process_error(), -errno, "%s/%s", client->names.real, name) : fd;
}

static void close_idle_controls(struct batchfs *client)
{
    while (client->idle_count > 0)
        close(client->idle_controls[--client->idle_count]);
}

/* Returns -1 if there is none. One that came through a fork shares its batch with the parent. */
static int take_idle_control(struct batchfs *client, bool *is_inherited)
{
    LOCKED(process_mutex());
    if (client->idle_count == 0) {
        client->fork_count = process_fork_count();
        return -1;
    }
    *is_inherited = client->fork_count != process_fork_count();
    return client->idle_controls[--client->idle_count];
}

int client_take_control(struct batchfs *client)
{
    for (;;) {
        bool is_inherited;
        int control = take_idle_control(client, &is_inherited);
        if (control < 0)
            return open_control_file(client, BATCHFS_CONTROL_PATH);
        if (!is_inherited)
            return control;
        close(control);
    }
}

void client_return_control(struct batchfs *client, int control)
{
    AUTO(close) int spare = control;
    LOCKED(process_mutex());
    if (client->idle_count < COUNT_OF(client->idle_controls))
        client->idle_controls[client->idle_count++] = take_fd(&spare);
}

int client_send(const struct batchfs *client, int control, struct slice manifest, uint32_t flags,
                struct batchfs_send *send)
{
    flags |= *client->version ? BATCHFS_SEND_VERSION : 0;
    return request_send(control, manifest, flags, client->version_id, send);
}

static unsigned count_processors(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return (unsigned)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
    return (unsigned)CPU_COUNT(&allowed);
}

/* The descriptors are the host program's, so most are left to it. */
static size_t descriptor_allowance(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_NOFILE, &limit) < 0 ? 0
                                                : MIN(limit.rlim_cur / 4, (rlim_t)MOST_OPEN_FILES);
}

/* Where there is an end to the address space, all of it is left to the host program. */
static bool has_ample_address_space(void)
{
    struct rlimit limit;
    return sizeof(void *) == sizeof(uint64_t) && getrlimit(RLIMIT_AS, &limit) == 0 &&
           limit.rlim_cur == RLIM_INFINITY;
}

static char *without_last_slashes(const char *path)
{
    size_t size = strlen(path);
    while (size > 0 && path[size - 1] == '/')
        size--;
    return strndup(path, size);
}

int batchfs_open(const char *mountpoint, unsigned flags, struct batchfs **client)
{
    struct error *error = process_error();
    *client = NULL;
    TRY(request_check_flags(flags, BATCHFS_NO_DIRECT | BATCHFS_NO_THREADS | BATCHFS_NO_MAPPING));
    AUTO(batchfs_close) struct batchfs *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return error_no_memory(error);
    opened->files =
        (struct fd_cache){.pool = process_fd_pool(), .capacity = descriptor_allowance()};
    opened->root = open(mountpoint, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (opened->root < 0 || !(opened->names.real = realpath(mountpoint, NULL)) ||
        !(opened->names.given = without_last_slashes(mountpoint)))
        return error_system(error, -errno, "%s", mountpoint);
    opened->engine.guard = sigbus_run_held;
    opened->allows_direct = !(flags & BATCHFS_NO_DIRECT);
    opened->allows_mapping = !(flags & BATCHFS_NO_MAPPING) && has_ample_address_space();
    opened->threads = flags & BATCHFS_NO_THREADS ? 1 : count_processors();

    int control = client_take_control(opened);
    if (control == -ENOENT)
        return error_set(error, -ENOENT, "%s: not a batchfs mount point", mountpoint);
    TRY(control);
    client_return_control(opened, control);
    *client = TAKE(opened);
    return 0;
}

/* An empty batch tells the id. A second one names it, which makes the mount keep that version. */
static int pin(struct batchfs *client, const char *version)
{
    char line[128] = "";
    if (version)
        snprintf(line, sizeof(line), "#version=%.*s", (int)strcspn(version, "\r\n"), version);
    AUTO(close) int control = client_take_control(client);
    TRY(control);
    struct batchfs_send answer;
    TRY(client_send(client, control, slice_of(line), 0, &answer));
    if (answer.version_id == 0)
        return error_set(process_error(), -ENOTSUP,
                         "the mount's daemon is too old to pin a version");
    client->version_id = answer.version_id;
    snprintf(client->version, sizeof(client->version), "%016" PRIx64, client->version_id);
    TRY(client_send(client, control, slice_of(""), 0, &answer));
    client_return_control(client, take_fd(&control));
    return 0;
}

int batchfs_open_pinned(const char *mountpoint, const char *version, unsigned flags,
                        struct batchfs **client)
{
    *client = NULL;
    AUTO(batchfs_close) struct batchfs *opened = NULL;
    TRY(batchfs_open(mountpoint, flags, &opened));
    TRY(pin(opened, version));
    *client = TAKE(opened);
    return 0;
}

const char *batchfs_pinned_version(const struct batchfs *client)
{
    return *client->version ? client->version : NULL;
}

void batchfs_close(struct batchfs *client)
{
    if (!client)
        return;
    close_idle_controls(client);
    fd_cache_end(&client->files);
    if (client->root >= 0)
        close(client->root);
    free(client->names.given);
    free(client->names.real);
    free(client);
}

int batchfs_prefetch(struct batchfs *client, const char *const *paths,
                     const struct batchfs_range *ranges, size_t count, unsigned flags)
{
    TRY(request_check_flags(flags, BATCHFS_WAIT));
    AUTO(buffer_release) struct buffer manifest = {0};
    TRY(request_encode(&manifest, &client->names, paths, ranges, count));
    AUTO(close) int queue = open_control_file(client, BATCHFS_PREFETCH_PATH);
    TRY(queue);
    struct batchfs_send answer;
    TRY(client_send(client, queue, buffer_slice(&manifest), BATCHFS_SEND_EXACT, &answer));
    if ((flags & BATCHFS_WAIT) && TEMP_FAILURE_RETRY(fsync(queue)) < 0)
        return request_explain(queue, -errno, "prefetching");
    return 0;
}

int batchfs_prefers_direct(const struct batchfs *client, uint64_t stream_size, uint32_t count,
                           uint32_t local_files)
{
    return client->allows_direct && (stream_size >= MAX(count, 1) * SMALLEST_DIRECT_MEAN ||
                                     (local_files > 0 && local_files <= client->files.capacity));
}

uint64_t batchfs_direct_bytes(const struct batchfs *client)
{
    return client->direct_bytes;
}
