/* Carries entries over from one index into a builder, so that no source is read again. */
#pragma once

#include "index/builder.h"
#include "index/index.h"

/* Where each object of the earlier index went. */
struct copier;

/* `from` and `builder` must outlive the copier. */
int copier_create(const struct index *from, struct builder *builder, struct copier **copier,
                  struct error *error);
void copier_free(struct copier *copier);
DEFINE_CLEANUP(struct copier, copier_free)

bool copier_has_archive(const struct copier *copier, struct text path, uint64_t stamp);

/* If the earlier index has an archive with this path and stamp, takes it and returns 1. */
int copier_take_archive(struct copier *copier, struct text path, uint64_t stamp,
                        struct error *error);

/* Adds the members of all the archives that were taken. */
int copier_add_members(struct copier *copier, struct error *error);

/* Adds the whole tree under `prefix`, with its objects in source number `root`. */
int copier_add_everything(struct copier *copier, struct text prefix, uint16_t root,
                          struct error *error);
