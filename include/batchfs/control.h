/* For C programs that talk to a mount through its control file. See batchfs(5). */
#ifndef BATCHFS_CONTROL_H
#define BATCHFS_CONTROL_H

#include <stdint.h>
#include <sys/ioctl.h>

/* Relative to the mount point. */
#define BATCHFS_CONTROL_PATH ".batchfs/ctl"

#define BATCHFS_RAW_MAGIC "BFS1"

/* A raw stream starts with this. Then come `count` int64_t lengths, each a negative errno for an
 * entry that failed, and then the payloads back to back. Numbers are little-endian. */
struct batchfs_raw_header {
    char magic[4];
    uint32_t count;
};

struct batchfs_failure {
    char message[8192]; /* terminated; empty when nothing has failed */
};

/* Asks an open control file why its batch failed. */
#define BATCHFS_GET_FAILURE _IOR(0xBF, 1, struct batchfs_failure)

struct batchfs_refresh {
    int32_t error; /* 0, or an errno value, with the cause in `failure` */
    uint32_t version;
    uint64_t id;
    uint32_t is_published;
    uint32_t reserved;
    struct batchfs_failure failure;
};

/* Does what `batchfs refresh` does. */
#define BATCHFS_REFRESH _IOR(0xBF, 2, struct batchfs_refresh)

#endif
