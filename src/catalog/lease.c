#include "catalog/lease.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process_id.h"
#include "base/timer.h"

#define BEAT_SUFFIX ".beat"

enum {
    BEAT_MS = 2000,
    /* The holder acts for this long after a beat, and others wait much longer. The difference is
     * for requests that are on their way. */
    TRUSTED_MS = 5000,
    EXPIRY_MS = 30000,
    POLL_MS = 250,
};

struct lease {
    const struct source *source;
    char directory[PATH_LIMIT];
    char machine[18]; /* how the names of this machine's processes start; empty if not known */
    char name[64];
    bool is_written;
    struct timer timer;

    pthread_mutex_t mutex;
    uint64_t beat_count;
    int64_t confirmed_ms;
    bool has_ended;
};

/* What one listing shows. */
struct survey {
    const struct lease *lease;
    bool has_own;
    struct buffer others; /* their names, terminated */
    uint64_t beats;       /* a digest of the others' */
    struct error *error;
};

static void survey_release(struct survey *survey)
{
    buffer_release(&survey->others);
}
DEFINE_RELEASE(struct survey, survey_release)

/* Unlike clock_ms, it counts the time for which the machine was suspended. */
static int64_t boot_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static struct path path_of(const struct lease *lease, const char *name, const char *suffix)
{
    struct path path;
    if (snprintf(path.data, sizeof(path.data), "%s%s%s", lease->directory, name, suffix) < 0)
        *path.data = '\0';
    return path;
}

static int note_object(void *context, const struct listed_object *object)
{
    struct survey *survey = context;
    struct slice name = slice_of(object->path);
    if (!slice_skip(&name, survey->lease->directory) || object->validator.size == 0)
        return 0;
    if (slice_starts_with(name, slice_of(survey->lease->name)))
        survey->has_own |= slice_is(name, survey->lease->name);
    else if (slice_ends_with_any_case(name, BEAT_SUFFIX))
        survey->beats += hash_chain(object->validator.stamp, name.data, name.size);
    else if (buffer_append(&survey->others, name.data, name.size + 1) < 0)
        return error_no_memory(survey->error);
    return 0;
}

static int take_survey(const struct lease *lease, struct survey *survey, struct error *error)
{
    survey_release(survey);
    *survey = (struct survey){.lease = lease, .error = error};
    return lease->source->backend->list(lease->source, lease->directory, 0, note_object, survey,
                                        error);
}

/* An empty object counts as none, for keys that may write but not delete. */
static int erase(const struct lease *lease, const char *name, const char *suffix,
                 struct error *error)
{
    struct path path = path_of(lease, name, suffix);
    int result = lease->source->backend->remove(lease->source, path.data, error);
    return result == -EACCES ? source_put(lease->source, path.data, slice_of(""), NULL, error)
                             : result;
}

static const char *next_other(const struct survey *survey, const char *name)
{
    name = name ? name + strlen(name) + 1 : survey->others.data;
    return name && name < survey->others.data + survey->others.size ? name : NULL;
}

static int erase_others(const struct survey *survey, const char *suffix, struct error *error)
{
    for (const char *name = NULL; (name = next_other(survey, name));)
        TRY(erase(survey->lease, name, suffix, error));
    return 0;
}

static bool have_all_exited(const struct survey *survey)
{
    const char *machine = survey->lease->machine;
    for (const char *name = NULL; (name = next_other(survey, name));) {
        struct slice rest = slice_of(name);
        int64_t pid;
        if (!*machine || !slice_skip(&rest, machine) ||
            !slice_to_integer(slice_split(&rest, '-'), &pid) || pid < 1 || pid > INT32_MAX ||
            !process_has_ended((pid_t)pid))
            return false;
    }
    return true;
}

static int refuse(const struct lease *lease, struct error *error)
{
    return error_set(error, -EBUSY,
                     "%s: another batchfs is writing there; try again when it has finished",
                     lease->source->root);
}

/* A beat that came just before the names went would still let its writer act. */
static int take_over(const struct survey *silent, struct error *error)
{
    AUTO(survey_release) struct survey after = {0};
    TRY(erase_others(silent, "", error));
    TRY(take_survey(silent->lease, &after, error));
    if (after.beats != silent->beats)
        return refuse(silent->lease, error);
    return silent->beats == 0 ? 0 : erase_others(silent, BEAT_SUFFIX, error);
}

static int wait_for_others(const struct lease *lease, struct error *error)
{
    AUTO(survey_release) struct survey first = {0};
    AUTO(survey_release) struct survey latest = {0};
    TRY(take_survey(lease, &first, error));
    bool has_warned = false;
    for (int64_t since_ms = boot_ms(); first.others.size > 0;) {
        int64_t silent_ms = boot_ms() - since_ms;
        if (have_all_exited(&first) || silent_ms > EXPIRY_MS)
            return take_over(&first, error);
        if (silent_ms > 2 * BEAT_MS && !has_warned) {
            log_line("%s: another writer shows no sign of life; waiting up to %d seconds for it",
                     lease->source->root, EXPIRY_MS / 1000);
            has_warned = true;
        }
        usleep(POLL_MS * 1000);
        TRY(take_survey(lease, &latest, error));
        if (!slice_equal(buffer_slice(&latest.others), buffer_slice(&first.others))) {
            TRY(take_survey(lease, &first, error));
            since_ms = boot_ms();
        } else if (latest.beats != first.beats && latest.beats != 0) {
            return refuse(lease, error);
        }
    }
    return 0;
}

/* The mutex is held. A store that fails ends nothing: the next beat finds out. */
static int beat(struct lease *lease, struct error *error)
{
    int64_t start_ms = boot_ms();
    char count[32];
    snprintf(count, sizeof(count), "%" PRIu64 "\n", ++lease->beat_count);
    AUTO(survey_release) struct survey survey = {0};
    TRY(source_put(lease->source, path_of(lease, lease->name, BEAT_SUFFIX).data, slice_of(count),
                   NULL, error));
    TRY(take_survey(lease, &survey, error));
    lease->has_ended = !survey.has_own;
    lease->confirmed_ms = start_ms;
    return 0;
}

static int64_t beat_on_time(void *context)
{
    struct lease *lease = context;
    struct error ignored;
    if (timer_may_block() < 0)
        return BEAT_MS;
    pthread_mutex_lock(&lease->mutex);
    if (!lease->has_ended)
        beat(lease, &ignored);
    pthread_mutex_unlock(&lease->mutex);
    return BEAT_MS;
}

/* A pid means one process only within one boot and one namespace. */
static void name_machine(struct lease *lease)
{
    AUTO(free) char *boot = NULL;
    struct stat pids;
    if (file_read_line("/proc/sys/kernel/random/boot_id", &boot) == 0 &&
        stat("/proc/self/ns/pid", &pids) == 0)
        snprintf(lease->machine, sizeof(lease->machine), "%016" PRIx64 "-",
                 hash_chain(pids.st_ino, boot, strlen(boot)));
}

/* Returns 1 if the lease is now held. Of two that try at once, one or both step back. */
static int try_to_take(struct lease *lease, struct error *error)
{
    uint64_t chance;
    if (getrandom(&chance, sizeof(chance), 0) != sizeof(chance))
        return error_system(error, -errno, "random numbers");
    snprintf(lease->name, sizeof(lease->name), "%s%d-%016" PRIx64, lease->machine, (int)getpid(),
             chance);
    TRY(wait_for_others(lease, error));
    AUTO(survey_release) struct survey survey = {0};
    lease->confirmed_ms = boot_ms();
    TRY(source_put(lease->source, path_of(lease, lease->name, "").data,
                   slice_of("batchfs writer 1\n"), NULL, error));
    lease->is_written = true;
    TRY(take_survey(lease, &survey, error));
    if (survey.others.size == 0)
        return 1;
    TRY(erase(lease, lease->name, "", error));
    lease->is_written = false;
    usleep((useconds_t)(chance % POLL_MS * 1000));
    return 0;
}

int lease_take(const struct source *source, const char *prefix, struct lease **lease,
               struct error *error)
{
    AUTO(lease_release) struct lease *created = malloc(sizeof(*created));
    if (!created)
        return error_no_memory(error);
    *created = (struct lease){.source = source, .mutex = PTHREAD_MUTEX_INITIALIZER};
    snprintf(created->directory, sizeof(created->directory), "%s/" LEASE_DIRECTORY "/", prefix);
    name_machine(created);
    int result = 0;
    while (result == 0)
        result = try_to_take(created, error);
    TRY(result);
    if (timer_start(&created->timer, BEAT_MS, beat_on_time, created) < 0)
        return error_set(error, -EAGAIN, "cannot start a thread");
    *lease = TAKE(created);
    return 0;
}

int lease_confirm(struct lease *lease, struct error *error)
{
    if (!lease)
        return 0;
    pthread_mutex_lock(&lease->mutex);
    bool is_due = !lease->has_ended && boot_ms() - lease->confirmed_ms > TRUSTED_MS;
    int result = is_due ? beat(lease, error) : 0;
    if (lease->has_ended)
        result = error_set(error, -EBUSY,
                           "%s: another batchfs took over while this one was silent; try again",
                           lease->source->root);
    pthread_mutex_unlock(&lease->mutex);
    return result;
}

/* What cannot be erased expires. */
void lease_release(struct lease *lease)
{
    if (!lease)
        return;
    pthread_mutex_lock(&lease->mutex);
    lease->has_ended = true;
    pthread_mutex_unlock(&lease->mutex);
    timer_stop(&lease->timer);
    struct error ignored;
    int result = lease->beat_count > 0 ? erase(lease, lease->name, BEAT_SUFFIX, &ignored) : 0;
    if (lease->is_written && result == 0)
        erase(lease, lease->name, "", &ignored);
    free(lease);
}
