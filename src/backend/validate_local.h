/* Decides whether open files are the indexed objects. An object of a published index may be a copy,
 * with a stamp of its own: that is accepted by its fingerprint, and then must not move. Another
 * copy may take its place after local_validator_forget, or at any time if checksums guard its
 * bytes. */
#pragma once

#include "io/fd_cache.h"

struct local_validator {
    struct object_catalog catalog;
    struct verdict *verdicts; /* by object */
};

int local_validator_start(struct local_validator *vetting, struct object_catalog catalog);
void local_validator_end(struct local_validator *vetting);

/* Fails with -ESTALE when the file has changed, and -ENOENT when it was deleted. */
int local_validator_check(struct local_validator *vetting, const struct open_file *file);

void local_validator_forget(struct local_validator *vetting);

/* The stamp that the object's file must have. Returns false for a copy that is not yet accepted. */
bool local_validator_accepted_stamp(const struct local_validator *vetting, uint32_t number,
                                    const struct object *object, uint64_t *stamp);
