#include "cache/object_version.h"

#include <stdio.h>

#include "backend/validate_remote.h"
#include "base/cancel.h"
#include "base/clock.h"
#include "base/lock.h"
#include "io/file_signature.h"

enum standing {
    SOUND,
    SUSPECT, /* a fetch found it changed, but it may be another good copy */
    CHANGED,
    GONE,
};

/* Nothing in it is read before `pin` or `is_plain` says that it is bound. */
struct bound {
    struct binding binding;
    _Atomic(struct pin *) pin; /* a copy's */
    atomic_bool is_plain;
    atomic_bool is_settled; /* it has been sampled since bindings_mend */
    _Atomic uint8_t standing;
};

/* One that is replaced stays, since a reader may still be looking at it. */
struct pin {
    struct binding binding;
    struct validator validator;
    struct pin *earlier;
};

struct bindings {
    struct object_catalog catalog;
    struct cache *cache;
    bool ignores_changes;
    pthread_mutex_t mutex; /* for writing a `bound` */
    struct pin *latest_pin;
    pthread_cond_t turn;
    bool is_sampling;
    _Atomic uint64_t suspicions;
    struct bound objects[];
};

int bindings_create(struct object_catalog catalog, struct cache *cache, bool ignores_changes,
                    struct bindings **bindings)
{
    struct bindings *created = calloc(1, sizeof(*created) + catalog.count * sizeof(struct bound));
    if (!created)
        return -ENOMEM;
    created->catalog = catalog;
    created->cache = cache;
    created->ignores_changes = ignores_changes;
    pthread_mutex_init(&created->mutex, NULL);
    pthread_cond_init(&created->turn, NULL);
    *bindings = created;
    return 0;
}

void bindings_free(struct bindings *bindings)
{
    for (struct pin *pin = bindings->latest_pin, *earlier; pin; pin = earlier) {
        earlier = pin->earlier;
        free(pin);
    }
    free(bindings);
}

static struct object object_of(const struct bindings *bindings, uint32_t number)
{
    return bindings->catalog.find(bindings->catalog.context, number);
}

static struct cache_key pin_key(const struct object *object)
{
    return cache_key(object_key(object, object->fingerprint), object->stamp, 0);
}

static bool is_bound(const struct bound *bound)
{
    return bound->is_plain || bound->pin;
}

static void bind_plainly(struct bindings *bindings, struct bound *bound, struct binding binding)
{
    LOCKED(&bindings->mutex);
    if (!bound->is_plain)
        bound->binding = binding;
    bound->is_plain = true;
}

static int bind_copy(struct bindings *bindings, uint32_t number, const struct validator *validator,
                     bool replaces)
{
    struct object object = object_of(bindings, number);
    struct pin *pin = malloc(sizeof(*pin));
    if (!pin)
        return -ENOMEM;
    LOCKED(&bindings->mutex);
    *pin = (struct pin){{object_key(&object, validator->stamp), object.size, false},
                        *validator,
                        bindings->latest_pin};
    bindings->latest_pin = pin;
    if (replaces || !bindings->objects[number].pin)
        bindings->objects[number].pin = pin;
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
    return read.is_sound && pin->stamp != 0 && memchr(pin->tag, '\0', sizeof(pin->tag));
}

/* One with no stamp withdraws an earlier one, even from a full tier. */
static void keep_pin(struct bindings *bindings, const struct object *object,
                     const struct validator *pin)
{
    struct disk *disk = cache_disk(bindings->cache);
    struct disk_record record = {.key = pin_key(object),
                                 .content = (const char *)pin,
                                 .claim = pin->stamp == 0 ? POLICY_INSIST : 0,
                                 .size = sizeof(*pin)};
    if (disk && (pin->stamp != 0 || disk_find(disk, record.key.slot) != 0))
        disk_store(disk, &record, 1);
}

static void bind_if_known(struct bindings *bindings, uint32_t number)
{
    struct object object = object_of(bindings, number);
    struct bound *bound = &bindings->objects[number];
    struct disk *disk = cache_disk(bindings->cache);
    struct validator pin;
    if (!copies_may_be_one(&object) || (bindings->ignores_changes && object.is_archive))
        bind_plainly(bindings, bound,
                     (struct binding){object_key(&object, object.stamp), object.size, false});
    else if (identity_sampling(object.size).count == 1)
        bind_plainly(bindings, bound,
                     (struct binding){object_key(&object, object.fingerprint), object.size, true});
    else if (disk && recall_pin(disk, &object, &pin))
        bind_copy(bindings, number, &pin, false);
}

bool bindings_find(struct bindings *bindings, uint32_t object, struct binding *binding)
{
    const struct bound *bound = &bindings->objects[object];
    if (bound->standing == SUSPECT)
        return false;
    if (!is_bound(bound))
        bind_if_known(bindings, object);
    const struct pin *pin = bound->pin;
    if (!pin && !bound->is_plain)
        return false;
    *binding = pin ? pin->binding : bound->binding;
    return true;
}

static int accept_copy(struct bindings *bindings, uint32_t number, const struct copy *copy)
{
    struct bound *bound = &bindings->objects[number];
    const struct pin *pin = bound->pin;
    /* With no checksums, only a refresh lets a sampled copy give way to another. */
    if (pin && bound->is_settled && !copy->object.is_checked &&
        pin->validator.stamp != copy->found.stamp)
        return -ESTALE;
    if (!bound->is_plain || !bound->binding.is_fetched_whole) {
        keep_pin(bindings, &copy->object, &copy->found);
        TRY(bind_copy(bindings, number, &copy->found, true));
    }
    bound->is_settled = true;
    bound->standing = SOUND;
    return 0;
}

static int record_failure(struct bindings *bindings, uint32_t object, int failure,
                          const char *cause, struct error *error)
{
    struct object described = object_of(bindings, object);
    if (failure != -ESTALE && failure != -ENOENT)
        return error_set(error, failure == -EINTR ? -EINTR : -EIO, "%s: %s", described.path,
                         cause ? cause : "out of memory");
    bindings->objects[object].standing = failure == -ENOENT ? GONE : CHANGED;
    if (copies_may_be_one(&described))
        keep_pin(bindings, &described, &(struct validator){0});
    return bindings_check(bindings, object, error);
}

static int sample_group(struct bindings *bindings, const uint32_t *objects, size_t count,
                        size_t needed, int64_t deadline_ms, struct error *error)
{
    struct copy copies[COPIES_AT_ONCE];
    size_t positions[COPIES_AT_ONCE];
    size_t taken = 0;
    for (size_t i = 0; i < count; i++) {
        const struct bound *bound = &bindings->objects[objects[i]];
        if (bound->standing == SUSPECT || (!is_bound(bound) && bound->standing == SOUND)) {
            positions[taken] = i;
            copies[taken++] = (struct copy){.object = object_of(bindings, objects[i])};
        }
    }
    copies_judge(copies, taken, deadline_ms);
    int result = 0;
    for (size_t i = 0; i < taken; i++) {
        uint32_t number = objects[positions[i]];
        struct error ignored;
        struct error *told = positions[i] < needed ? error : &ignored;
        int outcome =
            copies[i].result < 0 ? copies[i].result : accept_copy(bindings, number, &copies[i]);
        if (outcome < 0)
            outcome = record_failure(bindings, number, outcome, copies[i].cause, told);
        if (outcome < 0 && told == error)
            result = outcome;
        free(copies[i].cause);
    }
    return result;
}

static int take_turn(struct bindings *bindings, int64_t deadline_ms)
{
    LOCKED(&bindings->mutex);
    while (bindings->is_sampling)
        TRY(patience_wait(&bindings->turn, &bindings->mutex, deadline_ms));
    bindings->is_sampling = true;
    return 0;
}

int bindings_make(struct bindings *bindings, const uint32_t *objects, size_t count, size_t needed,
                  int64_t deadline_ms, struct error *error)
{
    int result = take_turn(bindings, deadline_ms);
    if (result < 0)
        return needed > 0 ? bindings_report(bindings, objects[0], result, "timed out", error) : 0;
    for (size_t done = 0; done < count && result == 0; done += COPIES_AT_ONCE)
        result = sample_group(bindings, objects + done, MIN(count - done, (size_t)COPIES_AT_ONCE),
                              needed - MIN(needed, done), deadline_ms, error);
    for (size_t i = 0; i < needed && result == 0; i++)
        result = bindings_check(bindings, objects[i], error);
    LOCKED(&bindings->mutex);
    bindings->is_sampling = false;
    pthread_cond_broadcast(&bindings->turn);
    return result;
}

struct validator bindings_validator(struct bindings *bindings, uint32_t object,
                                    const struct binding *binding)
{
    struct object described = object_of(bindings, object);
    const struct bound *bound = &bindings->objects[object];
    const struct pin *pin = bound->pin;
    if (binding->is_fetched_whole || (bindings->ignores_changes && described.is_archive))
        return (struct validator){.size = described.size};
    if (bound->is_plain && bound->binding.key.low == binding->key.low)
        return object_validator(&described);
    /* The object may have been bound anew since the caller looked. */
    LOCKED(&bindings->mutex);
    for (pin = pin && pin->binding.key.low == binding->key.low ? pin : bindings->latest_pin;
         pin->binding.key.low != binding->key.low;)
        pin = pin->earlier;
    return pin->validator;
}

/* A copy that was replaced may be as good a copy as before, so it is sampled again. */
void bindings_mend(struct bindings *bindings)
{
    LOCKED(&bindings->mutex);
    for (uint32_t i = 0; i < bindings->catalog.count; i++) {
        struct bound *bound = &bindings->objects[i];
        if (bound->is_settled)
            bound->is_settled = false;
        if (bound->standing == SOUND)
            continue;
        bound->pin = NULL;
        bound->standing = SOUND;
    }
}

int bindings_check(struct bindings *bindings, uint32_t object, struct error *error)
{
    enum standing standing = bindings->objects[object].standing;
    if (standing == SOUND || standing == SUSPECT)
        return 0;
    return error_set(error, -ESTALE, "%s: %s since it was indexed",
                     object_of(bindings, object).path, standing == GONE ? "gone" : "changed");
}

int bindings_report(struct bindings *bindings, uint32_t object, int failure, const char *cause,
                    struct error *error)
{
    struct object described = object_of(bindings, object);
    if (failure != -ESTALE || bindings->ignores_changes ||
        (!copies_may_be_one(&described) && !(described.is_portable && described.is_checked)))
        return record_failure(bindings, object, failure, cause, error);
    bindings->suspicions++;
    atomic_compare_exchange_strong(&bindings->objects[object].standing, &(uint8_t){SOUND}, SUSPECT);
    return error_set(error, -ESTALE, "%s: changed since it was indexed", described.path);
}

uint64_t bindings_suspicions(const struct bindings *bindings)
{
    return bindings->suspicions;
}
