/* Sorts any number of records in a fixed amount of memory. Records with equal keys keep the order
 * in which they were added. */
#pragma once

#include "base/cleanup.h"
#include "base/number.h"
#include "base/slice.h"

#define SORTER_RUN_BYTES (16 * MIB) /* the usual size of a run */

struct sorter;

struct sorter_record {
    struct text key;
    struct text value; /* not aligned */
};

/* Each `run_bytes` of records is sorted in memory and written to a scratch file in `directory`. */
int sorter_create(const char *directory, size_t run_bytes, struct sorter **sorter);
void sorter_free(struct sorter *sorter);
DEFINE_CLEANUP(struct sorter, sorter_free)

/* Key and value hold at most 65,535 bytes each. */
int sorter_add(struct sorter *sorter, struct text key, struct text value);

/* Ends adding. */
int sorter_finish(struct sorter *sorter);

/* Gives the next record, or false at the end. Records stay valid until the sorter is freed. */
bool sorter_next(struct sorter *sorter, struct sorter_record *record);
