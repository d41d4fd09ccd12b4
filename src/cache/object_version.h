/* Ties each object of an index to one version of what its source holds, and so to its keys in the
 * cache. Any thread may call these.
 *
 *   - An object is usually bound by the stamp that the index has.
 *   - A small copy of a published one is fetched whole, and held to its fingerprint then.
 *   - A larger copy is sampled once. Its stamp is then pinned, in the disk tier too, so that a
 *     later mount needs no store to find its records.
 *   - When a fetch finds that stamp gone, the object is sampled again. The new copy is taken if
 *     checksums guard its bytes, or if the old one was sampled before the last refresh or mount. */
#pragma once

#include "cache/cache.h"

struct bindings;

struct binding {
    struct wide_hash key;
    uint64_t size;
    bool is_fetched_whole;
};

/* With `ignores_changes`, an archive is bound to whatever it holds. */
int bindings_create(struct object_catalog catalog, struct cache *cache, bool ignores_changes,
                    struct bindings **bindings);
void bindings_free(struct bindings *bindings);

/* Returns false for a copy that has to be sampled first. */
bool bindings_find(struct bindings *bindings, uint32_t object, struct binding *binding);

/* Samples the objects that need it, together. Only the first `needed` can fail the call. */
int bindings_make(struct bindings *bindings, const uint32_t *objects, size_t count, size_t needed,
                  int64_t deadline_ms, struct error *error);

/* What the source's answers must match, for a binding that bindings_find gave. */
struct validator bindings_validator(struct bindings *bindings, uint32_t object,
                                    const struct binding *binding);

/* For a refresh: forgets which objects were found changed. */
void bindings_mend(struct bindings *bindings);

/* Fails with -ESTALE for an object that was found changed. */
int bindings_check(struct bindings *bindings, uint32_t object, struct error *error);

/* Puts a request's failure in a reader's terms, and remembers a change. */
int bindings_report(struct bindings *bindings, uint32_t object, int failure, const char *cause,
                    struct error *error);

/* Grows whenever a report leaves an object to be sampled again. A job that failed meanwhile is
 * worth repeating. */
uint64_t bindings_suspicions(const struct bindings *bindings);
