#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A zeroed struct gives the defaults. */
struct mount_options {
    const char *name; /* in the table of mounts; NULL: the source's */
    bool allow_other; /* every user may enter, and is held to the tree's permissions */
    bool allow_root;
    bool noexec;
    int64_t user_memory; /* each user's quota under allow_other; 0: the default */
    /* These override what the tree shows, and so what is enforced. */
    bool has_uid;
    bool has_gid;
    bool has_umask;
    uid_t uid;
    gid_t gid;
    mode_t umask; /* directories get 0777 less this, and files 0666 or, if executable, 0777 */
};
