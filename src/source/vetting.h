/* Decides whether open files are the indexed objects. An object of a published index may be a copy,
 * with a stamp of its own: that is accepted once by its fingerprint, and then must not move. */
#pragma once

#include "source/open_files.h"

struct vetting {
    /* By object: the stamp that was judged, or 0. */
    _Atomic uint64_t *accepted;
    _Atomic uint64_t *refused;
};

int vetting_start(struct vetting *vetting, uint32_t object_count);
void vetting_end(struct vetting *vetting);

/* Fails with -ESTALE when the file has changed, and -ENOENT when it was deleted. */
int vetting_check(struct vetting *vetting, const struct open_file *file);

/* The stamp that the object's file must have. Returns false for a copy that is not yet accepted. */
bool vetting_accepted_stamp(const struct vetting *vetting, uint32_t number,
                            const struct object *object, uint64_t *stamp);
