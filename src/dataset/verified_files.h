/* What is known of files that have passed their checksums, for dataset/partial_read.h. Each kind of
 * record has a budget, and the one that has been idle longest makes room. Any thread may call
 * these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

enum verified_kind {
    VERIFIED_CONTENT,
    VERIFIED_HASHES,
    VERIFIED_CHUNK, /* the content of one chunk, which is read in several pieces */
    VERIFIED_KIND_COUNT,
};

struct verified_file {
    enum verified_kind kind;
    bool is_filled; /* if not, its one holder must fill it; afterwards it never changes */
    void *data;
    _Atomic uint64_t bytes_taken; /* for its holders to count */

    /* Private to verified_files.c. */
    uint64_t key;
    uint64_t cost;
    unsigned users;
    bool is_listed;
    TAILQ_ENTRY(verified_file) link;
};

struct verified_files;

/* NULL when memory runs out. */
struct verified_files *verified_files_create(void);
void verified_files_free(struct verified_files *files);

/* Holds the file's record, and waits while another thread fills it. If it has none, this makes one
 * with room for `sizes[kind]` bytes: of content if that size is not 0 and fits, else of hashes. */
int verified_files_acquire(struct verified_files *files, uint32_t inode,
                           const uint64_t sizes[VERIFIED_KIND_COUNT],
                           struct verified_file **record);

/* The same for a record of one of its chunks, which has `size` bytes. Whoever holds several takes
 * them in rising order. */
int verified_files_acquire_chunk(struct verified_files *files, uint32_t inode, uint32_t chunk,
                                 uint64_t size, struct verified_file **record);

/* A record that is kept counts as filled. */
void verified_files_release(struct verified_files *files, struct verified_file *record, bool keeps);

bool verified_files_has_content(struct verified_files *files, uint32_t inode);
