/* Turns pieces of files into ranges of objects, and gives them to the reader together. Nothing here
 * looks at checksums: dataset/readv.h does. */
#pragma once

#include "dataset/dataset.h"

/* What a caller is going to read of a file: a cache fetches and keeps it as one. */
struct read_hint {
    uint64_t start;
    uint64_t end;
    uint32_t ahead; /* for a sequential reader: how much after the piece to start on */
};

/* For one who goes through all of the file in order. */
static inline struct read_hint read_hint_of_pass(const struct index_node *file)
{
    return (struct read_hint){0, file->size, READER_PASS_AHEAD};
}

/* It lies inside its hint, and is under 4 GiB. */
struct file_piece {
    const struct index_node *file;
    struct read_hint read_hint;
    uint64_t offset;
    size_t size;
    char *destination; /* NULL: it is only fetched ahead. These come last. */
};

static inline struct file_piece whole_file(const struct index_node *file, char *destination)
{
    return (struct file_piece){file, {.end = file->size}, 0, file->size, destination};
}

/* Which of the reader's operations the ranges are for. */
enum range_action {
    RANGES_READ,
    RANGES_PREFETCH,
    RANGES_EVICT,
};

enum {
    RANGE_LIST_CAPACITY = 1024
};

struct range_list {
    struct dataset *dataset;
    struct error *error;
    enum range_action action;
    bool is_planned; /* goes to each range */
    size_t count;
    struct read_ticket *ticket; /* between submitting and waiting */
    struct read_range ranges[RANGE_LIST_CAPACITY];
};

void ranges_start(struct range_list *list, struct dataset *dataset, enum range_action action,
                  struct error *error);

/* The piece is dealt with by the next flush at the latest. */
int ranges_add(struct range_list *list, struct file_piece piece);
int ranges_flush(struct range_list *list);

/* A flush of reads in two steps, with nothing added in between. */
int ranges_submit(struct range_list *list);
int ranges_wait(struct range_list *list);

/* Starts, adds and flushes, for one piece. */
int ranges_run(struct dataset *dataset, enum range_action action, struct file_piece piece,
               struct error *error);
