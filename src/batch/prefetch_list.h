/* What is to be prefetched, in order, and how far that has got. A directory takes no more memory
 * than a file. One thread may use a list at a time. */
#pragma once

#include "batch/plan.h"

struct wishlist;

/* As plan_build, but a directory means every file under it, and no source is looked at. */
int wishlist_from_manifest(struct dataset *dataset, const struct manifest *manifest,
                           const struct asker *asker, struct wishlist **list, struct error *error);
void wishlist_free(struct wishlist *list);
DEFINE_CLEANUP(struct wishlist, wishlist_free)

size_t wishlist_count(const struct wishlist *list);
bool wishlist_is_done(const struct wishlist *list);

/* Fetches the next group, and waits for it. After -ENOSPC, -EINTR or -EIO the same group is next.
 * What has changed or is damaged is passed over: then it fails with -ESTALE or -EBADMSG, unless the
 * manifest said to continue, and can go on all the same. */
int wishlist_fetch_next(struct wishlist *list, struct error *error);
