#include "cli/client.h"

#include <batchfs/control.h>
#include <fcntl.h>

#include "base/cleanup.h"

int client_open_control(const char *mountpoint, struct error *error)
{
    AUTO(close) int root = open(mountpoint, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return error_system(error, -errno, "%s", mountpoint);
    int control = openat(root, BATCHFS_CONTROL_PATH, O_RDWR | O_CLOEXEC);
    if (control < 0 && errno == ENOENT)
        return error_set(error, -ENOENT, "%s: not a batchfs mount point", mountpoint);
    if (control < 0)
        return error_system(error, -errno, "%s/" BATCHFS_CONTROL_PATH, mountpoint);
    return control;
}
