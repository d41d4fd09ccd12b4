/* What every archive format's scanner produces. An archive that is cut off, damaged or uses
 * something unsupported fails with -EBADMSG, and `error` says what and where. */
#pragma once

#include "base/input.h"
#include "index/builder.h"

struct member_visitor {
    /* `member`'s path and link are as the archive spells them, and last for the call. `compression`
     * describes a member that is compressed by itself, and is otherwise NULL. */
    int (*visit)(void *context, struct index_entry *member, const struct index_object *compression);
    void *context;
    const char *archive_name; /* for warnings */
    uint32_t uid;             /* the owner, where the archive names none */
    uint32_t gid;
    bool reads_only_directory; /* a zip's members are then found by their headers, later */
};

/* Visits the members in order, passing over end markers as `tar -i` does. */
int tar_scan(struct input *input, const struct member_visitor *visitor, struct error *error);

/* The two inputs are views of one file, and must allow reads in any order. */
int zip_scan(struct input *directory, struct input *members, const struct member_visitor *visitor,
             struct error *error);

/* Returns 1 when `input` ends as a zip does. */
int zip_has_end_record(struct input *input, struct error *error);
