#include "fuse/caller.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/number.h"

#define SIGNAL_BIT(number) ((uint64_t)1 << ((number)-1))
#define STOP_SIGNALS                                                                               \
    (SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGQUIT) |         \
     SIGNAL_BIT(SIGALRM))

static bool read_proc(pid_t thread, const char *name, char *text, size_t capacity)
{
    char path[48];
    snprintf(path, sizeof(path), "/proc/%d/%s", (int)thread, name);
    AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : file_read_at(fd, text, capacity - 1, 0);
    text[MAX(size, 0)] = '\0';
    return size > 0;
}

static uint64_t signals_in(const char *status, const char *field)
{
    const char *line = strstr(status, field);
    return line ? strtoull(line + strlen(field), NULL, 16) : 0;
}

/* It takes the right to trace the thread. Without that, the answer is no. */
static bool is_in_a_read(pid_t thread)
{
    static const long reads[] = {SYS_read,    SYS_pread64,  SYS_readv,  SYS_preadv,
                                 SYS_preadv2, SYS_sendfile, SYS_splice, SYS_copy_file_range};
    char line[32];
    char *end = line;
    long number = read_proc(thread, "syscall", line, sizeof(line)) ? strtol(line, &end, 10) : 0;
    for (size_t i = 0; i < COUNT_OF(reads) && end != line; i++) {
        if (number == reads[i])
            return true;
    }
    return false;
}

enum caller_state caller_examine(pid_t thread, enum caller_wait wait)
{
    char status[8192];
    if (!read_proc(thread, "status", status, sizeof(status)))
        return CALLER_IS_UNSEEN;
    uint64_t pending = signals_in(status, "\nSigPnd:") | signals_in(status, "\nShdPnd:");
    /* The kernel turns any signal that kills into a pending SIGKILL. */
    if (pending & SIGNAL_BIT(SIGKILL))
        return CALLER_IS_DYING;
    pending &= signals_in(status, "\nSigCgt:") & ~signals_in(status, "\nSigBlk:");
    if (wait == CALLER_WAITS || !(pending & STOP_SIGNALS))
        return CALLER_IS_PATIENT;
    return wait == CALLER_READS || is_in_a_read(thread) ? CALLER_WANTS_OUT : CALLER_IS_PATIENT;
}
