#include "cli/doctor/scratch.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/file.h"

__attribute__((noreturn)) static void remove_when_closed(int pipe_fd, const char *path)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    char nothing;
    while (read(pipe_fd, &nothing, 1) > 0)
        continue;
    _exit(file_remove_tree(path) < 0);
}

int scratch_create(struct scratch *scratch, struct error *error)
{
    const char *parent = file_temporary_directory();
    scratch->path = file_join(parent, "batchfs-doctor.XXXXXX");
    if (!scratch->path || !mkdtemp(scratch->path))
        return error_system(error, -errno, "%s", parent);
    int ends[2] = {-1, -1};
    scratch->remover = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (scratch->remover == 0) {
        close(ends[1]);
        remove_when_closed(ends[0], scratch->path);
    }
    int result = scratch->remover < 0 ? error_system(error, -errno, "starting a process") : 0;
    if (result < 0)
        rmdir(scratch->path);
    cleanup_close(&ends[0]);
    scratch->pipe_fd = ends[1];
    return result;
}

void cleanup_scratch_remove(struct scratch *scratch)
{
    if (scratch->remover != 0)
        cleanup_close(&scratch->pipe_fd);
    if (scratch->remover > 0)
        TEMP_FAILURE_RETRY(waitpid(scratch->remover, NULL, 0));
    free(scratch->path);
}
