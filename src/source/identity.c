#include "source/identity.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/number.h"

enum {
    PIECE_SIZE = 4096,
    LARGEST_HASHED_WHOLE = 256 * 1024,
    SAMPLED_PIECES = 16,
};

uint64_t identity_stamp(const struct stat *status)
{
    /* The device number is left out: it changes from one boot to the next. */
    const uint64_t facts[] = {
        status->st_ino,
        (uint64_t)status->st_size,
        (uint64_t)status->st_mtim.tv_sec,
        (uint64_t)status->st_mtim.tv_nsec,
        (uint64_t)status->st_ctim.tv_sec,
        (uint64_t)status->st_ctim.tv_nsec,
    };
    return hash_bytes(facts, sizeof(facts));
}

int identity_fingerprint(int fd, uint64_t size, uint64_t *fingerprint)
{
    char content[LARGEST_HASHED_WHOLE];
    bool whole = size <= sizeof(content);
    size_t pieces = whole ? 1 : SAMPLED_PIECES;
    size_t piece_size = whole ? size : PIECE_SIZE;
    uint64_t stride = (size - piece_size) / (SAMPLED_PIECES - 1);
    for (size_t i = 1; i < pieces; i++)
        posix_fadvise(fd, (off_t)(i * stride), (off_t)piece_size, POSIX_FADV_WILLNEED);

    size_t used = 0;
    for (size_t i = 0; i < pieces; i++) {
        ssize_t count = file_read_at(fd, content + used, piece_size, i * stride);
        if (count < 0)
            return (int)count;
        used += (size_t)count;
    }
    *fingerprint = hash_chain(size, content, used);
    return 0;
}

uint64_t identity_lineage(int fd)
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
