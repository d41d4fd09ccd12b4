/* Decides, by requests, whether what a source holds now will do for an indexed object. */
#pragma once

#include "backend/reader.h"

enum {
    COPIES_AT_ONCE = 64
};

struct copy {
    struct object object;
    int result;  /* as a request's */
    char *cause; /* to free */
    struct validator found;
};

/* Whether the object may have a stamp other than the index's. */
bool copies_may_be_one(const struct object *object);

/* Takes up to COPIES_AT_ONCE. */
void copies_judge(struct copy *copies, size_t count, int64_t deadline_ms);
