/* A reader fetches byte ranges of one index version's objects. Any number of threads may use it at
 * once. It gives the indexed bytes or fails: -ESTALE when the object changed or is gone, -EBADMSG
 * when its content is damaged for good, and -EIO otherwise. */
#pragma once

#include "source/source.h"

/* What the index knows of an object. */
struct object {
    const struct source *source;
    const char *path;
    uint64_t size;
    uint64_t stamp; /* see identity.h for these three */
    uint64_t fingerprint;
    uint64_t lineage;
    bool is_portable; /* a copy will do */
};

/* Turns object numbers into objects. The answers last as long as the reader. */
struct object_catalog {
    struct object (*find)(const void *context, uint32_t number);
    const void *context;
    uint32_t count;
};

struct read_range {
    uint32_t object;
    uint32_t size;
    uint64_t offset;
    char *destination; /* NULL: only start fetching it, for a later read */
};

struct reader;

struct reader_operations {
    /* Whether the object is still as it was indexed. */
    int (*check)(struct reader *reader, uint32_t object, struct error *error);
    /* Fills every destination. Ranges without one come last, and never fail the read. */
    int (*read)(struct reader *reader, const struct read_range *ranges, size_t count,
                struct error *error);
    /* Whether reads have lately had to wait, so that fetching ahead would pay. */
    bool (*is_cold)(struct reader *reader);
    /* Gives up most of what it keeps open, now that a newer version has a reader. */
    void (*retire)(struct reader *reader);
    void (*free)(struct reader *reader);
};

struct reader {
    const struct reader_operations *operations;
};

enum io_engine {
    IO_ENGINE_AUTO, /* io_uring, where it is allowed */
    IO_ENGINE_PREAD,
};

/* With `ignores_changes`, reads give whatever the files hold now, and only `check` compares. */
int local_reader_create(struct object_catalog catalog, enum io_engine engine, bool ignores_changes,
                        struct reader **reader);
