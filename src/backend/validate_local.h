/* Decides whether open files are the indexed objects. An object of a published index may be a copy,
 * with a stamp of its own: that is accepted by its fingerprint, and then must not move. Another
 * copy may take its place after vetting_forget, or at any time if checksums guard its bytes. */
#pragma once

#include "io/fd_cache.h"

struct vetting {
    struct object_catalog catalog;
    struct verdict *verdicts; /* by object */
};

int vetting_start(struct vetting *vetting, struct object_catalog catalog);
void vetting_end(struct vetting *vetting);

/* Fails with -ESTALE when the file has changed, and -ENOENT when it was deleted. */
int vetting_check(struct vetting *vetting, const struct open_file *file);

void vetting_forget(struct vetting *vetting);

/* The stamp that the object's file must have. Returns false for a copy that is not yet accepted. */
bool vetting_accepted_stamp(const struct vetting *vetting, uint32_t number,
                            const struct object *object, uint64_t *stamp);
