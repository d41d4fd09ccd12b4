/* How a user names a version: by its number, by its id, or as "NUMBER ID". */
#pragma once

#include <inttypes.h>

#include "base/error.h"
#include "base/slice.h"

#define VERSION_ID_FORMAT "%016" PRIx64

/* A zeroed one names none. */
struct version_name {
    uint32_t number; /* or 0 */
    bool has_id;
    uint64_t id;
};

struct version_text {
    char text[sizeof("4294967295 0123456789abcdef")];
};

struct version;

/* Fails with -EINVAL. */
int version_name_parse(struct slice text, struct version_name *name, struct error *error);

struct version_text version_name_format(const struct version_name *name);

/* Numbers differ between machines, so where there is an id, that decides. */
bool version_name_matches(const struct version_name *name, const struct version *version);

static inline bool version_name_is_set(const struct version_name *name)
{
    return name->number > 0 || name->has_id;
}
