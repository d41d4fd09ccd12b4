#include "cli/daemon.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <syslog.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"

enum {
    FIRST_FREE_FD = 3
};

static int await_child(pid_t child, int ready_fd, struct error *error)
{
    char byte;
    if (TEMP_FAILURE_RETRY(read(ready_fd, &byte, 1)) == 1)
        return 0;
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status))
        return error_set(error, -EIO, "the daemon ended: %s", strsignal(WTERMSIG(status)));
    error->message[0] = '\0';
    return -EIO;
}

int daemon_fork(struct daemon *daemon, struct error *error)
{
    /* A closed standard descriptor would be reused, and then replaced on detaching. */
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd < FIRST_FREE_FD)
        continue;
    cleanup_close(&fd);

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(error, -errno, "pipe");
    AUTO(close) int read_end = ends[0];
    AUTO(close) int write_end = ends[1];
    pid_t child = fork();
    if (child < 0)
        return error_system(error, -errno, "fork");
    daemon->is_parent = child > 0;
    if (daemon->is_parent) {
        close(take_fd(&write_end));
        return await_child(child, read_end, error);
    }

    /* A killed command must not go on to mount, nor a daemon hold its caller's pipes open. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(take_fd(&read_end));
    daemon->ready_fd = take_fd(&write_end);
    close_range(FIRST_FREE_FD, (unsigned)daemon->ready_fd - 1, 0);
    close_range((unsigned)daemon->ready_fd + 1, ~0U, 0);
    return 0;
}

void daemon_detach(struct daemon *daemon)
{
    prctl(PR_SET_PDEATHSIG, 0);
    setsid();
    if (chdir("/") < 0)
        log_line("/: %s", strerror(errno));
    log_to_syslog();
    AUTO(close) int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; null >= 0 && fd < FIRST_FREE_FD; fd++)
        dup2(null, fd);
    file_write_all(daemon->ready_fd, "", 1);
    close(take_fd(&daemon->ready_fd));
}

void daemon_log(int priority, const char *mountpoint, const char *event, const char *detail)
{
    AUTO(free) char *line = NULL;
    char escaped[ERROR_MESSAGE_CAPACITY];
    if (asprintf(&line, "%s: %s%s", mountpoint, event, detail) < 0)
        return;
    log_hide_secrets(line, " ");
    slice_escape(line, escaped, sizeof(escaped));
    openlog("batchfs", LOG_PID, LOG_DAEMON);
    syslog(priority, "%s", escaped);
}
