#include "cache/object_version.h"

#include <stdio.h>

#include "backend/validate_remote.h"
#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"
#include "io/file_signature.h"

enum object_state {
    SOUND,
    SUSPECT, /* a fetch found it changed, but it may be another good copy */
    CHANGED,
    GONE,
};

/* Nothing in it is read before `pin` or `is_plain` says that it is bound. */
struct bound {
    struct object_version binding;
    _Atomic(struct pinned_etag *) pin; /* a copy's */
    atomic_bool is_plain;
    atomic_bool is_settled; /* it has been sampled since object_versions_clear_stale */
    _Atomic uint8_t object_state;
};

/* One that is replaced stays, since a reader may still be looking at it. */
struct pinned_etag {
    struct object_version binding;
    struct validator validator;
    struct pinned_etag *earlier;
};

struct object_versions {
    struct object_catalog catalog;
    struct cache *cache;
    bool ignores_changes;
    pthread_mutex_t mutex; /* for writing a `bound` */
    struct pinned_etag *latest_pin;
    pthread_cond_t turn;
    bool is_sampling;
    _Atomic uint64_t suspicions;
    struct bound objects[];
};

int object_versions_create(struct object_catalog catalog, struct cache *cache, bool ignores_changes,
                           struct object_versions **object_versions)
{
    struct object_versions *created =
        calloc(1, sizeof(*created) + catalog.count * sizeof(struct bound));
    if (!created)
        return -ENOMEM;
    created->catalog = catalog;
    created->cache = cache;
    created->ignores_changes = ignores_changes;
    pthread_mutex_init(&created->mutex, NULL);
    pthread_cond_init(&created->turn, NULL);
    *object_versions = created;
    return 0;
}

void object_versions_free(struct object_versions *object_versions)
{
    for (struct pinned_etag *pin = object_versions->latest_pin, *earlier; pin; pin = earlier) {
        earlier = pin->earlier;
        free(pin);
    }
    free(object_versions);
}

static struct object object_of(const struct object_versions *object_versions, uint32_t number)
{
    return object_versions->catalog.find(object_versions->catalog.context, number);
}

static struct cache_key pin_key(const struct object *object)
{
    return cache_key(object_key(object, object->fingerprint), object->stamp, 0);
}

static bool is_bound(const struct bound *bound)
{
    return bound->is_plain || bound->pin;
}

static void bind_plainly(struct object_versions *object_versions, struct bound *bound,
                         struct object_version binding)
{
    LOCKED(&object_versions->mutex);
    if (!bound->is_plain)
        bound->binding = binding;
    bound->is_plain = true;
}

static int bind_copy(struct object_versions *object_versions, uint32_t number,
                     const struct validator *validator, bool replaces)
{
    struct object object = object_of(object_versions, number);
    struct pinned_etag *pin = malloc(sizeof(*pin));
    if (!pin)
        return -ENOMEM;
    LOCKED(&object_versions->mutex);
    *pin = (struct pinned_etag){{object_key(&object, validator->stamp), object.size, false},
                                *validator,
                                object_versions->latest_pin};
    object_versions->latest_pin = pin;
    if (replaces || !object_versions->objects[number].pin)
        object_versions->objects[number].pin = pin;
    return 0;
}

static bool recall_pin(struct disk *disk, const struct object *object, struct validator *pin)
{
    struct cache_key key = pin_key(object);
    struct disk_read read = {key.slot,
                             {key.seal, sizeof(*pin), 0, sizeof(*pin)},
                             disk_find(disk, key.slot),
                             (char *)pin,
                             false};
    if (read.offset != 0)
        disk_read(disk, &read, 1);
    return read.is_valid && pin->stamp != 0 && memchr(pin->tag, '\0', sizeof(pin->tag));
}

/* One with no stamp withdraws an earlier one, even from a full tier. */
static void keep_pin(struct object_versions *object_versions, const struct object *object,
                     const struct validator *pin)
{
    struct disk *disk = cache_disk(object_versions->cache);
    struct disk_record record = {.key = pin_key(object),
                                 .content = (const char *)pin,
                                 .admit_priority = pin->stamp == 0 ? ADMIT_ALWAYS : 0,
                                 .size = sizeof(*pin)};
    if (disk && (pin->stamp != 0 || disk_find(disk, record.key.slot) != 0))
        disk_store(disk, &record, 1);
}

static void bind_if_known(struct object_versions *object_versions, uint32_t number)
{
    struct object object = object_of(object_versions, number);
    struct bound *bound = &object_versions->objects[number];
    struct disk *disk = cache_disk(object_versions->cache);
    struct validator pin;
    if (!validate_may_be_copy(&object) || (object_versions->ignores_changes && object.is_archive))
        bind_plainly(
            object_versions, bound,
            (struct object_version){object_key(&object, object.stamp), object.size, false});
    else if (signature_sampling(object.size).count == 1)
        bind_plainly(
            object_versions, bound,
            (struct object_version){object_key(&object, object.fingerprint), object.size, true});
    else if (disk && recall_pin(disk, &object, &pin))
        bind_copy(object_versions, number, &pin, false);
}

bool object_versions_find(struct object_versions *object_versions, uint32_t object,
                          struct object_version *binding)
{
    const struct bound *bound = &object_versions->objects[object];
    if (bound->object_state == SUSPECT)
        return false;
    if (!is_bound(bound))
        bind_if_known(object_versions, object);
    const struct pinned_etag *pin = bound->pin;
    if (!pin && !bound->is_plain)
        return false;
    *binding = pin ? pin->binding : bound->binding;
    return true;
}

static int accept_copy(struct object_versions *object_versions, uint32_t number,
                       const struct copy *copy)
{
    struct bound *bound = &object_versions->objects[number];
    const struct pinned_etag *pin = bound->pin;
    /* With no checksums, only a refresh lets a sampled copy give way to another. */
    if (pin && bound->is_settled && !copy->object.is_checked &&
        pin->validator.stamp != copy->found.stamp)
        return -ESTALE;
    if (!bound->is_plain || !bound->binding.is_fetched_whole) {
        keep_pin(object_versions, &copy->object, &copy->found);
        TRY(bind_copy(object_versions, number, &copy->found, true));
    }
    bound->is_settled = true;
    bound->object_state = SOUND;
    return 0;
}

static int record_failure(struct object_versions *object_versions, uint32_t object, int failure,
                          const char *cause, struct error *error)
{
    struct object described = object_of(object_versions, object);
    if (failure != -ESTALE && failure != -ENOENT)
        return error_set(error, failure == -EINTR ? -EINTR : -EIO, "%s: %s", described.path,
                         cause ? cause : "out of memory");
    object_versions->objects[object].object_state = failure == -ENOENT ? GONE : CHANGED;
    if (validate_may_be_copy(&described))
        keep_pin(object_versions, &described, &(struct validator){0});
    return object_versions_check(object_versions, object, error);
}

static int sample_group(struct object_versions *object_versions, const uint32_t *objects,
                        size_t count, size_t needed, int64_t deadline_ms, struct error *error)
{
    struct copy copies[VALIDATE_AT_ONCE];
    size_t positions[VALIDATE_AT_ONCE];
    size_t taken = 0;
    for (size_t i = 0; i < count; i++) {
        const struct bound *bound = &object_versions->objects[objects[i]];
        if (bound->object_state == SUSPECT || (!is_bound(bound) && bound->object_state == SOUND)) {
            positions[taken] = i;
            copies[taken++] = (struct copy){.object = object_of(object_versions, objects[i])};
        }
    }
    validate_copies(copies, taken, deadline_ms);
    int result = 0;
    for (size_t i = 0; i < taken; i++) {
        uint32_t number = objects[positions[i]];
        struct error ignored;
        struct error *told = positions[i] < needed ? error : &ignored;
        int outcome = copies[i].result < 0 ? copies[i].result
                                           : accept_copy(object_versions, number, &copies[i]);
        if (outcome < 0)
            outcome = record_failure(object_versions, number, outcome, copies[i].cause, told);
        if (outcome < 0 && told == error)
            result = outcome;
        free(copies[i].cause);
    }
    return result;
}

static int take_turn(struct object_versions *object_versions, int64_t deadline_ms)
{
    LOCKED(&object_versions->mutex);
    while (object_versions->is_sampling)
        TRY(cancel_cond_wait(&object_versions->turn, &object_versions->mutex, deadline_ms));
    object_versions->is_sampling = true;
    return 0;
}

int object_versions_make(struct object_versions *object_versions, const uint32_t *objects,
                         size_t count, size_t needed, int64_t deadline_ms, struct error *error)
{
    int result = take_turn(object_versions, deadline_ms);
    if (result < 0)
        return needed > 0
                   ? object_versions_report(object_versions, objects[0], result, "timed out", error)
                   : 0;
    for (size_t done = 0; done < count && result == 0; done += VALIDATE_AT_ONCE)
        result = sample_group(object_versions, objects + done,
                              MIN(count - done, (size_t)VALIDATE_AT_ONCE),
                              needed - MIN(needed, done), deadline_ms, error);
    for (size_t i = 0; i < needed && result == 0; i++)
        result = object_versions_check(object_versions, objects[i], error);
    LOCKED(&object_versions->mutex);
    object_versions->is_sampling = false;
    pthread_cond_broadcast(&object_versions->turn);
    return result;
}

struct validator object_versions_validator(struct object_versions *object_versions, uint32_t object,
                                           const struct object_version *binding)
{
    struct object described = object_of(object_versions, object);
    const struct bound *bound = &object_versions->objects[object];
    const struct pinned_etag *pin = bound->pin;
    if (binding->is_fetched_whole || (object_versions->ignores_changes && described.is_archive))
        return (struct validator){.size = described.size};
    if (bound->is_plain && bound->binding.key.low == binding->key.low)
        return object_validator(&described);
    /* The object may have been bound anew since the caller looked. */
    LOCKED(&object_versions->mutex);
    for (pin = pin && pin->binding.key.low == binding->key.low ? pin : object_versions->latest_pin;
         pin->binding.key.low != binding->key.low;)
        pin = pin->earlier;
    return pin->validator;
}

/* A copy that was replaced may be as good a copy as before, so it is sampled again. */
void object_versions_clear_stale(struct object_versions *object_versions)
{
    LOCKED(&object_versions->mutex);
    for (uint32_t i = 0; i < object_versions->catalog.count; i++) {
        struct bound *bound = &object_versions->objects[i];
        if (bound->is_settled)
            bound->is_settled = false;
        if (bound->object_state == SOUND)
            continue;
        bound->pin = NULL;
        bound->object_state = SOUND;
    }
}

int object_versions_check(struct object_versions *object_versions, uint32_t object,
                          struct error *error)
{
    enum object_state object_state = object_versions->objects[object].object_state;
    if (object_state == SOUND || object_state == SUSPECT)
        return 0;
    return error_set(error, -ESTALE, "%s: %s since it was indexed",
                     object_of(object_versions, object).path,
                     object_state == GONE ? "gone" : "changed");
}

int object_versions_report(struct object_versions *object_versions, uint32_t object, int failure,
                           const char *cause, struct error *error)
{
    struct object described = object_of(object_versions, object);
    if (failure != -ESTALE || object_versions->ignores_changes ||
        (!validate_may_be_copy(&described) && !(described.allows_copy && described.is_checked)))
        return record_failure(object_versions, object, failure, cause, error);
    object_versions->suspicions++;
    atomic_compare_exchange_strong(&object_versions->objects[object].object_state,
                                   &(uint8_t){SOUND}, SUSPECT);
    return error_set(error, -ESTALE, "%s: changed since it was indexed", described.path);
}

uint64_t object_versions_suspicions(const struct object_versions *object_versions)
{
    return object_versions->suspicions;
}
