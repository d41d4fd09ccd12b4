/* What is to be prefetched, in order, and how far that has got. A directory takes no more memory
 * than a file. One thread may use a list at a time. */
#pragma once

#include "batch/plan.h"

struct prefetch_list;

/* As plan_build, but a directory means every file under it, and no source is looked at. */
int prefetch_list_from_manifest(struct dataset *dataset, const struct manifest *manifest,
                                const struct request_ctx *ctx, struct prefetch_list **list,
                                struct error *error);
void prefetch_list_free(struct prefetch_list *list);
DEFINE_CLEANUP(struct prefetch_list, prefetch_list_free)

size_t prefetch_list_count(const struct prefetch_list *list);
bool prefetch_list_is_done(const struct prefetch_list *list);

/* Fetches the next group, and waits for it. After -ENOSPC, -EINTR or -EIO the same group is next.
 * What has changed or is damaged is passed over: then it fails with -ESTALE or -EBADMSG, unless the
 * manifest said to continue, and can go on all the same. */
int prefetch_list_fetch_next(struct prefetch_list *list, struct error *error);
