/* The versions that are published beside a remote source, with copies in a local directory. */
#pragma once

#include "backend/source.h"
#include "catalog/lease.h"
#include "catalog/version_list.h"

struct remote_versions {
    const struct source *source;
    const char *directory;
    char *prefix; /* of the published files, under the source's root */
    struct buffer entries;
    struct validator version_list; /* a stamp of 0: there is none */
    struct lease *lease;           /* while the versions are being changed */
};

void remote_versions_free(struct remote_versions *remote);

enum {
    VERSION_LISTS_AT_ONCE = 4
};

/* Reads the version lists of one source's directories, together. Fails with -EACCES if there is
 * none and one was refused, which is how some servers say that it is missing. */
int remote_versions_read_lists(struct remote_versions *const *remotes, size_t count,
                               struct error *error);

/* Takes the version list as it was last seen, if it ever was. */
void remote_versions_recall_list(struct remote_versions *remote);

/* Makes sure that the file at `path` is the version that the version list has. */
int remote_versions_fetch(const struct remote_versions *remote, uint32_t version, const char *path,
                          struct error *error);

/* Uploads the file at `path` as the next version. */
int remote_versions_publish(struct remote_versions *remote, const char *path, uint32_t *version,
                            struct error *error);

int remote_versions_remove(struct remote_versions *remote, uint32_t version, struct error *error);
