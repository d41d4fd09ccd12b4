#include "base/process_id.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "base/file.h"

bool process_has_thread(pid_t pid, pid_t thread)
{
    /* Signal 0 is never sent, and needs no right to tell what exists. */
    return pid > 0 && thread > 0 && (tgkill(pid, thread, 0) == 0 || errno != ESRCH);
}

bool process_has_ended(pid_t id)
{
    return kill(id, 0) < 0 && errno == ESRCH;
}

pid_t process_of_thread(pid_t thread)
{
    if (thread == 0 || process_has_thread(thread, thread))
        return thread;
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/status", (int)thread);
    AUTO(free) char *status = NULL;
    const char *field = file_read_line(path, &status) == 0 ? strstr(status, "\nTgid:") : NULL;
    pid_t pid = field ? (pid_t)strtol(field + strlen("\nTgid:"), NULL, 10) : 0;
    /* /proc may be of another namespace. */
    return process_has_thread(pid, thread) ? pid : 0;
}
