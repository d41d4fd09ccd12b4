#include "base/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/cancel.h"
#include "base/cleanup.h"
#include "base/clock.h"

enum {
    POLL_INTERVAL_MS = 20
};

/* It gets a process group, so that all that it starts can be ended with it. */
static int spawn(const char *command, int output_fd, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
                                              POSIX_SPAWN_SETSIGDEF);
    char *words[] = {"sh", "-c", (char *)command, NULL};
    int result = posix_spawn(child, "/bin/sh", &actions, &attributes, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -result;
}

static int collect_output(pid_t child, int fd, int64_t deadline_ms, size_t limit,
                          struct buffer *output, int *status)
{
    for (struct pollfd pipe_end = {.fd = fd, .events = POLLIN};;) {
        if (cancel_is_requested() || clock_ms() > deadline_ms)
            return cancel_is_requested() ? -EINTR : -ETIMEDOUT;
        if (pipe_end.fd < 0 && waitpid(child, status, WNOHANG) != 0)
            return 0;
        if (poll(&pipe_end, 1, pipe_end.fd < 0 ? 1 : POLL_INTERVAL_MS) <= 0)
            continue;
        char chunk[4096];
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));
        if (count <= 0)
            pipe_end.fd = -1;
        else if (output->size + (size_t)count > limit)
            return -EMSGSIZE;
        else
            TRY(buffer_append(output, chunk, (size_t)count));
    }
}

int subprocess_run(const char *command, int64_t timeout_ms, size_t limit, struct buffer *output,
                   struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, -errno, "pipe");
    AUTO(close) int read_end = ends[0];
    pid_t child;
    int result = spawn(command, ends[1], &child);
    close(ends[1]);
    if (result < 0)
        return error_system(error, result, "/bin/sh");

    int status = 0;
    result = collect_output(child, read_end, clock_ms() + timeout_ms, limit, output, &status);
    if (result < 0) {
        kill(-child, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
        if (result == -EMSGSIZE)
            return error_set(error, result, "it printed more than %zu bytes", limit);
        if (result == -ETIMEDOUT)
            return error_set(error, result, "timed out after %g s", (double)timeout_ms / 1000);
        return error_set(error, result, "%s", strerror(-result));
    }
    if (WIFSIGNALED(status))
        return error_set(error, -EIO, "it was ended: %s", strsignal(WTERMSIG(status)));
    return status == 0 ? 0
                       : error_set(error, -EIO, "it exited with status %d", WEXITSTATUS(status));
}
