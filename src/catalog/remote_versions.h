/* The versions that are published beside a remote source, with copies in a local directory. */
#pragma once

#include "backend/source.h"
#include "catalog/version_list.h"

struct mirror {
    const struct source *source;
    const char *directory;
    char *prefix; /* of the published files, under the source's root */
    struct buffer entries;
    struct validator catalogue; /* a stamp of 0: there is none */
};

void mirror_free(struct mirror *mirror);

enum {
    MIRRORS_AT_ONCE = 4
};

/* Reads the catalogues of one source's mirrors, together. Fails with -EACCES if there is none and
 * one was refused, which is how some servers say that it is missing. */
int mirror_read_catalogues(struct mirror *const *mirrors, size_t count, struct error *error);

/* Takes the catalogue as it was last seen, if it ever was. */
void mirror_recall_catalogue(struct mirror *mirror);

/* Makes sure that the file at `path` is the version that the catalogue has. */
int mirror_fetch(const struct mirror *mirror, uint32_t version, const char *path,
                 struct error *error);

/* Uploads the file at `path` as the next version. */
int mirror_publish(struct mirror *mirror, const char *path, uint32_t *version, struct error *error);

int mirror_remove(struct mirror *mirror, uint32_t version, struct error *error);
