/* Ties each object of an index to one version of what its source holds, and so to its keys in the
 * cache. Any thread may call these.
 *
 *   - An object is usually bound by the stamp that the index has.
 *   - A small copy of a published one is fetched whole, and held to its fingerprint then.
 *   - A larger copy whose bytes checksums guard is taken on trust, until some are wrong.
 *   - Any other copy is sampled once. Its stamp is then pinned, in the disk tier too, so that a
 *     later mount needs no store to find its records.
 *   - When a fetch finds that stamp gone, the object is sampled again. The new copy is taken if
 *     checksums guard its bytes, or if the old one was sampled before the last refresh or mount. */
#pragma once

#include "cache/cache.h"

struct object_versions;

struct object_version {
    struct wide_hash key;
    uint64_t size;
    bool is_fetched_whole;
    bool is_unsampled;
    const struct validator *pin; /* a sampled copy's, or NULL; it lasts as long as the versions */
};

/* With `ignores_changes`, an archive is bound to whatever it holds. */
int object_versions_create(struct object_catalog catalog, struct cache *cache, bool ignores_changes,
                           struct object_versions **versions);
void object_versions_free(struct object_versions *versions);

/* What the index knows of the object. */
struct object object_versions_object(const struct object_versions *versions, uint32_t number);

/* Returns false for a copy that has to be sampled first. */
bool object_versions_find(struct object_versions *versions, uint32_t object,
                          struct object_version *version);

/* Samples the objects that need it, together. Only the first `needed` can fail the call. */
int object_versions_sample(struct object_versions *versions, const uint32_t *objects, size_t count,
                           size_t needed, int64_t deadline_ms, struct error *error);

/* What the source's answers must match, for a version that object_versions_find gave. */
struct validator object_versions_validator(struct object_versions *versions, uint32_t object,
                                           const struct object_version *version);

/* For a refresh: forgets which objects were found changed. */
void object_versions_clear_stale(struct object_versions *versions);

/* Fails with -ESTALE for an object that was found changed. With checksums, it first asks a store
 * for one that was gone, unless that was tried in vain within the last second. */
int object_versions_check(struct object_versions *versions, uint32_t object, struct error *error);

/* Puts a request's failure in a reader's terms, and remembers a change. */
int object_versions_report(struct object_versions *versions, uint32_t object, int failure,
                           const char *cause, struct error *error);

/* Says that bytes of the object were wrong. A copy that was taken on trust is sampled now. */
void object_versions_distrust(struct object_versions *versions, uint32_t object);

/* Grows whenever a report leaves an object to be sampled again. A read that failed meanwhile is
 * worth repeating. */
uint64_t object_versions_suspicions(const struct object_versions *versions);
