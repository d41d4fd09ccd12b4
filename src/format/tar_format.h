/* The tar header block, for both reading shards and writing streams. */
#pragma once

#include <assert.h>

enum {
    TAR_BLOCK = 512
};

enum tar_type {
    TAR_FILE = '0',
    TAR_HARD_LINK = '1',
    TAR_SYMLINK = '2',
    TAR_CHARACTER_DEVICE = '3',
    TAR_BLOCK_DEVICE = '4',
    TAR_DIRECTORY = '5',
    TAR_FIFO = '6',
    TAR_PAX_GLOBAL = 'g',
    TAR_PAX = 'x',
    TAR_SOLARIS_PAX = 'X',
    TAR_GNU_DUMP_DIRECTORY = 'D',
    TAR_GNU_LONG_LINK = 'K',
    TAR_GNU_LONG_NAME = 'L',
    TAR_GNU_CONTINUATION = 'M',
    TAR_GNU_SPARSE = 'S',
    TAR_GNU_VOLUME_LABEL = 'V',
};

#define TAR_POSIX_MAGIC "ustar"

struct tar_sparse_field {
    char offset[12];
    char size[12];
};

struct tar_header {
    char name[100];
    char mode[8];
    char uid[8];
    char gid[8];
    char size[12];
    char mtime[12];
    char checksum[8];
    char type;
    char link[100];
    char magic[6];
    char version[2];
    char user[32];
    char group[32];
    char major[8];
    char minor[8];
    union {
        char prefix[155];
        struct {
            char unused[41];
            struct tar_sparse_field map[4];
            char map_continues;
            char real_size[12];
        } gnu;
    };
    char padding[12];
};

/* Follows a GNU sparse header whose map does not fit in it. */
struct tar_sparse_block {
    struct tar_sparse_field map[21];
    char map_continues;
    char padding[7];
};

static_assert(sizeof(struct tar_header) == TAR_BLOCK, "a header is one block");
static_assert(sizeof(struct tar_sparse_block) == TAR_BLOCK, "a sparse map is one block");
