/* Ways to tell whether a local file is still the one that was indexed. Indexes store all three. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* Changes whenever the file does. It holds the change time, which no tool can set back, so it does
 * not survive a copy either. */
uint64_t signature_stamp(const struct stat *status);

/* As fstat, but it returns a negative errno. */
int signature_stat(int fd, struct stat *status);

/* Survives a copy: a hash of the size and of the content, or of pieces of a large file's. */
int signature_fingerprint(int fd, uint64_t size, uint64_t *fingerprint);

enum {
    SIGNATURE_MOST_PIECES = 16
};

/* The pieces that a fingerprint covers: the first is at 0, and each a stride after the one before.
 */
struct sampling {
    size_t count;
    size_t piece_size;
    uint64_t stride;
};

struct sampling signature_sampling(uint64_t size);

/* `pieces` has them back to back. */
uint64_t signature_fingerprint_of(uint64_t size, const char *pieces);

/* Which file this is, and when it was last written; 0 where the file system cannot say. It catches
 * a write to the original that falls between the fingerprint's pieces. */
uint64_t signature_inode_id(int fd);

static inline bool signature_was_rewritten(uint64_t indexed_inode_id, uint64_t inode_id)
{
    return inode_id != indexed_inode_id && inode_id >> 32 == indexed_inode_id >> 32;
}
