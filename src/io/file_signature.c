#include "io/file_signature.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/number.h"

enum {
    PIECE_SIZE = 4096,
    LARGEST_HASHED_WHOLE = 256 * 1024,
};

uint64_t signature_stamp(const struct stat *status)
{
    /* The device number is left out: it changes from one boot to the next. */
    const uint64_t fields[] = {
        status->st_ino,
        (uint64_t)status->st_size,
        (uint64_t)status->st_mtim.tv_sec,
        (uint64_t)status->st_mtim.tv_nsec,
        (uint64_t)status->st_ctim.tv_sec,
        (uint64_t)status->st_ctim.tv_nsec,
    };
    return hash_bytes(fields, sizeof(fields));
}

/* A batch can make one for each sample, and glibc 2.33 to 2.38 take the slower way of fstatat. */
int signature_stat(int fd, struct stat *status)
{
#if defined(__x86_64__) || defined(__aarch64__)
    return syscall(SYS_fstat, fd, status) < 0 ? -errno : 0;
#else
    return fstat(fd, status) < 0 ? -errno : 0;
#endif
}

struct sampling signature_sampling(uint64_t size)
{
    if (size <= LARGEST_HASHED_WHOLE)
        return (struct sampling){1, size, 0};
    return (struct sampling){SIGNATURE_MOST_PIECES, PIECE_SIZE,
                             (size - PIECE_SIZE) / (SIGNATURE_MOST_PIECES - 1)};
}

uint64_t signature_fingerprint_of(uint64_t size, const char *pieces)
{
    struct sampling sampling = signature_sampling(size);
    return hash_chain(size, pieces, sampling.count * sampling.piece_size);
}

int signature_fingerprint(int fd, uint64_t size, uint64_t *fingerprint)
{
    char pieces[LARGEST_HASHED_WHOLE];
    struct sampling sampling = signature_sampling(size);
    for (size_t i = 1; i < sampling.count; i++)
        posix_fadvise(fd, (off_t)(i * sampling.stride), PIECE_SIZE, POSIX_FADV_WILLNEED);
    for (size_t i = 0; i < sampling.count; i++) {
        char *piece = pieces + i * sampling.piece_size;
        ssize_t count = file_read_at(fd, piece, sampling.piece_size, i * sampling.stride);
        if (count < 0)
            return (int)count;
        memset(piece + count, 0, sampling.piece_size - (size_t)count);
    }
    *fingerprint = signature_fingerprint_of(size, pieces);
    return 0;
}

uint64_t signature_inode_id(int fd)
{
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) < 0 ||
        !(status.stx_mask & STATX_BTIME))
        return 0;
    const uint64_t birth[] = {status.stx_ino, (uint64_t)status.stx_btime.tv_sec,
                              status.stx_btime.tv_nsec};
    const uint64_t writing[] = {(uint64_t)status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec};
    return hash_bytes(birth, sizeof(birth)) << 32 | (uint32_t)hash_bytes(writing, sizeof(writing));
}
