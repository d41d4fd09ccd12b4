/* Between named_batch.c, which keeps the names, and named_batch_handle.c, which reads and writes
 * the files. A draft's mutex is taken before the shelf's, never after. */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <sys/queue.h>

#include "session/named_batch.h"

/* A manifest's text. Opening with O_TRUNC starts a new draft, so two rewriters never mix. */
struct draft_text {
    atomic_uint references;
    _Atomic uint64_t size; /* readable while the mutex is held for planning */
    pthread_mutex_t mutex;
    struct buffer text;
    struct charge charge;
    bool unpublished;
    int write_failure;
    int publish_failure;
};

struct named_batch_file {
    uint64_t number;
    uid_t uid;
    struct account *account; /* that a manifest's name was taken from */
    char name[NAME_MAX + 1];
    bool has_name;
    unsigned open_count;
    int64_t keep_until_ms; /* a file that was just looked up is about to be opened */
    struct timespec mtime;
    struct draft_text *draft; /* a manifest has this */
    struct plan *plan;        /* an archive has this */
    LIST_ENTRY(named_batch_file) nameless_link;
};

struct named_batches {
    pthread_mutex_t mutex;
    void *by_number; /* tsearch trees */
    void *by_name;
    LIST_HEAD(, named_batch_file) nameless;
    uint64_t last_number;
};

struct draft_text *draft_text_create(struct account *account);
void draft_text_unref(struct draft_text *draft);

/* The shelf's mutex must be held for the rest. */
struct named_batch_file *named_batch_file_by_number(struct named_batches *named_batch,
                                                    uint64_t number);

/* Gives `manifest` an archive of `plan`, or with NULL takes its archive away. */
int named_batch_set_archive(struct named_batches *named_batch,
                            const struct named_batch_file *manifest, struct plan *plan);

/* Frees the files that have no name and that nobody can still want. */
void named_batch_sweep(struct named_batches *named_batch);
