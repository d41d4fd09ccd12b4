/* Who may do what to a file, as one owner, group and mode. Where one mode cannot say it exactly, as
 * for an ACL or for two files with different owners, it denies whoever is in doubt. */
#pragma once

#include "backend/source.h"

struct protection {
    uid_t uid;
    gid_t gid;
    mode_t mode;
};

static inline bool protection_equal(struct protection a, struct protection b)
{
    return a.uid == b.uid && a.gid == b.gid && a.mode == b.mode;
}

/* The permission bits that give no more than `protection` does, on a file of this owner and group.
 */
mode_t protection_bits_for(struct protection protection, uid_t uid, gid_t gid);

/* Gives nobody more than either does. It has the type of `own`, and the owner and the group of
 * whichever lets more users in. */
struct protection protection_intersect(struct protection own, struct protection limit);

/* A limit that leaves everything to whoever has `needed`, R_OK or X_OK, and nothing to others. */
static inline struct protection protection_requiring(struct protection protection, mode_t needed)
{
    protection.mode = (protection.mode / needed & 0111) * 07;
    return protection;
}

/* Looks at a file or directory of a local source, following links. A link also needs every
 * directory that it or a further link leads through, except those above the source. Returns 1 if an
 * ACL gives someone more than the result does. */
int protection_read(const struct source *source, const char *path, struct protection *protection);

/* The same for a name that was indexed as a hard link to `original`, and so gives that file's
 * bytes. If the two are no longer one file, a user must be able to read both, or the original if
 * only that is left. */
int protection_read_hard_link(const struct source *source, const char *path, const char *original,
                              struct protection *protection);
