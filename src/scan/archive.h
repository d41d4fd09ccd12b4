/* What every archive format's scanner produces. */
#pragma once

#include "index/builder.h"
#include "source/input.h"

struct member_visitor {
    /* `member`'s path and link are as the archive spells them, and last for the call. */
    int (*visit)(void *context, struct index_entry *member);
    void *context;
    const char *archive_name; /* for warnings */
};

/* Visits the members in order, passing over end markers as `tar -i` does. An archive that is cut
 * off or damaged fails with -EBADMSG, and `error` gives the offset. */
int tar_scan(struct input *input, const struct member_visitor *visitor, struct error *error);
