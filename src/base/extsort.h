/* Sorts any number of records in a fixed amount of memory. Records with equal keys keep the order
 * in which they were added. */
#pragma once

#include "base/cleanup.h"
#include "base/number.h"
#include "base/slice.h"

#define EXTSORT_RUN_BYTES (16 * MIB) /* the usual size of a run */

struct extsort;

struct extsort_record {
    struct slice key;
    struct slice value; /* not aligned */
};

/* Each `run_bytes` of records is sorted in memory and written to a scratch file in `directory`. */
int extsort_create(const char *directory, size_t run_bytes, struct extsort **extsort);
void extsort_free(struct extsort *extsort);
DEFINE_CLEANUP(struct extsort, extsort_free)

/* Key and value hold at most 65,535 bytes each. */
int extsort_add(struct extsort *extsort, struct slice key, struct slice value);

/* Ends adding. */
int extsort_finish(struct extsort *extsort);

/* Gives the next record, or false at the end. Records stay valid until the sort is freed. */
bool extsort_next(struct extsort *extsort, struct extsort_record *record);
