/* Decides, by requests, whether what a source holds now will do for an indexed object. */
#pragma once

#include "backend/reader.h"

enum {
    VALIDATE_AT_ONCE = 64
};

struct copy {
    struct object object;
    int result;  /* as a request's */
    char *cause; /* to free */
    struct validator found;
};

/* Whether the object may have a stamp other than the index's. */
bool validate_may_be_copy(const struct object *object);

/* Takes up to VALIDATE_AT_ONCE. */
void validate_copies(struct copy *copies, size_t count, int64_t deadline_ms);
