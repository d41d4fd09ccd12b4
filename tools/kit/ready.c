/* bench-ready: the least that a FUSE daemon can do, and so the limit for a stream.
 *
 *     bench-ready MOUNTPOINT SIZE THREADS POLL_MICROSECONDS
 *
 * Its one file, `ready`, is sample 0 of SIZE bytes over and over, with direct_io. Every reply comes
 * from the same buffer, which stays in the processor's cache. A thread that has answered polls for
 * the next request before it sleeps. It ends when it is unmounted. */

#include <err.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "samples.h"

enum {
    FILE_NODE = FUSE_ROOT_ID + 1,
    LARGEST_READ = 16 << 20,
    MOST_THREADS = 64,
    KEEP_SECONDS = 3600,
};

struct daemon {
    struct fuse_session *session;
    char *bytes;
    size_t sample_size;
    double poll_seconds;
};

static struct stat status_of(fuse_ino_t node)
{
    mode_t mode = node == FILE_NODE ? S_IFREG | 0444 : S_IFDIR | 0555;

    return (struct stat){.st_ino = node, .st_mode = mode, .st_nlink = 1};
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct fuse_entry_param entry = {
        .ino = FILE_NODE, .attr = status_of(FILE_NODE), .attr_timeout = KEEP_SECONDS};

    if (parent == FUSE_ROOT_ID && strcmp(name, "ready") == 0)
        fuse_reply_entry(request, &entry);
    else
        fuse_reply_err(request, ENOENT);
}

static void on_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *file)
{
    struct stat status = status_of(node);

    (void)file;
    fuse_reply_attr(request, &status, KEEP_SECONDS);
}

static void on_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *file)
{
    (void)node;
    file->direct_io = 1;
    fuse_reply_open(request, file);
}

static void on_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    const struct daemon *daemon = fuse_req_userdata(request);

    (void)node;
    (void)file;
    fuse_reply_buf(request, daemon->bytes + (size_t)offset % daemon->sample_size,
                   smaller(size, LARGEST_READ));
}

static void *serve(void *argument)
{
    const struct daemon *daemon = argument;
    struct pollfd device = {.fd = fuse_session_fd(daemon->session), .events = POLLIN};
    struct fuse_buf request = {0};

    for (;;) {
        double patience = now() + daemon->poll_seconds;

        while (now() < patience && poll(&device, 1, 0) == 0)
            sched_yield();
        int size = fuse_session_receive_buf(daemon->session, &request);

        if (size > 0)
            fuse_session_process_buf(daemon->session, &request);
        else if (size != -EINTR)
            break;
    }
    free(request.mem);
    return NULL;
}

static char *repeated_sample(size_t size)
{
    size_t count = LARGEST_READ / size + 2;
    char *bytes = allocate(count * size);

    for (size_t i = 1; i <= count; i++)
        memset(bytes + i * size - sizeof(uint64_t), 0xff, sizeof(uint64_t));
    return bytes;
}

int main(int argc, char **argv)
{
    static const struct fuse_lowlevel_ops operations = {
        .lookup = on_lookup, .getattr = on_getattr, .open = on_open, .read = on_read};

    if (argc != 5)
        errx(2, "usage: bench-ready MOUNTPOINT SIZE THREADS POLL_MICROSECONDS");

    struct fuse_args no_options = FUSE_ARGS_INIT(1, argv);
    struct daemon daemon = {.sample_size = strtoull(argv[2], NULL, 10),
                            .poll_seconds = strtod(argv[4], NULL) / 1e6};
    size_t count = strtoul(argv[3], NULL, 10);
    pthread_t threads[MOST_THREADS];

    if (daemon.sample_size < 16 || count < 1 || count > MOST_THREADS)
        errx(2, "SIZE must be at least 16, and THREADS from 1 to %d", MOST_THREADS);
    daemon.bytes = repeated_sample(daemon.sample_size);
    daemon.session = fuse_session_new(&no_options, &operations, sizeof(operations), &daemon);
    if (!daemon.session || fuse_session_mount(daemon.session, argv[1]) != 0)
        errx(1, "%s: cannot mount", argv[1]);
    for (size_t i = 0; i < count; i++) {
        if (pthread_create(&threads[i], NULL, serve, &daemon) != 0)
            errx(1, "cannot start thread %zu", i + 1);
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    fuse_session_unmount(daemon.session);
    fuse_session_destroy(daemon.session);
    fuse_opt_free_args(&no_options);
    return 0;
}
