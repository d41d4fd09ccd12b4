/* Submitting a read asks the disk for its ranges, if the reader is cold, and leaves no file held.
 * Waiting for it goes in groups: hold their files, move the bytes, then compare each file's stamp
 * with the index. Comparing after the copy is what makes a racing writer harmless, since a write
 * moves the file's times before it moves any data.
 *
 * A stream's ranges may go past the page cache instead, into a buffer that their ticket owns. Those
 * bytes were read some time ago, so their file must have had the one stamp before and after. */
#include <fcntl.h>
#include <sys/resource.h>

#include "backend/page_cache_trial.h"
#include "backend/validate.h"
#include "base/counters.h"
#include "base/memory_limit.h"
#include "io/fd_cache.h"
#include "io/file_signature.h"
#include "io/odirect.h"
#include "io/sigbus.h"
#include "io/uring.h"

#define SMALL_READ (128 * KIB)
/* Smaller samples cost their requests, so even a few hits in the page cache pay. */
#define SMALLEST_ODIRECT_MEAN (16 * KIB)
/* In a file's key, beside its object's number. */
#define ODIRECT_KEY ((uint64_t)1 << 32)

enum {
    MOST_OPEN_FILES = 16384, /* well under the kernel's 65,530 mappings */
    FILE_SLOTS = 4 * FILE_READ_GROUP_LIMIT,
};

struct local_reader {
    struct reader base;
    struct object_catalog catalog;
    struct fd_pool fd_pool;
    struct fd_cache files; /* by object number */
    struct read_engine engine;
    struct page_cache_trial trial;
    bool forces_odirect;
    _Atomic(struct odirect *) odirect; /* NULL until it is needed */
    atomic_bool lacks_odirect;
    bool ignores_changes;
    struct local_validator validator;
};

struct local_ticket {
    struct read_ticket base;
    const struct read_range *ranges;
    size_t count;                  /* of those that have destinations */
    struct odirect_buffer *buffer; /* or NULL */
};

/* Some ranges, with their files held. */
struct read_group {
    size_t count;
    struct file_read reads[FILE_READ_GROUP_LIMIT];
    uint8_t file_of[FILE_READ_GROUP_LIMIT]; /* a position in `files` */
    size_t file_count;
    struct open_file *files[FILE_READ_GROUP_LIMIT];
    uint64_t stamps[FILE_READ_GROUP_LIMIT]; /* by file: that of its bytes in buffers, or 0 */
};

_Static_assert(FILE_READ_GROUP_LIMIT - 1 <= UINT8_MAX, "a byte holds a file's position");

static struct object find_object(const struct local_reader *reader, uint64_t number)
{
    return reader->catalog.find(reader->catalog.context, (uint32_t)number);
}

/* The flag that kept the open from hanging would keep a ring from waiting for a network's reply. */
static int open_object(const void *reader, struct open_file *file)
{
    struct object object = find_object(reader, file->key);
    file->size = object.size;
    file->stamp = object.allows_copy ? 0 : object.stamp;
    file->fd = source_open_object(object.source, object.path);
    TRY(file->fd);
    if (fcntl(file->fd, F_SETFL, file->key & ODIRECT_KEY ? O_DIRECT : 0) < 0 &&
        file->key & ODIRECT_KEY)
        close(take_fd(&file->fd));
    return 0;
}

static int validate_file(struct local_reader *reader, const struct open_file *file, uint64_t *stamp)
{
    struct stat status;
    TRY(signature_stat(file->fd, &status));
    *stamp = signature_stamp(&status);
    if (file->stamp != 0 && *stamp == file->stamp)
        return 0;
    struct object object = find_object(reader, file->key);
    return local_validator_check(&reader->validator, (uint32_t)file->key, &object, file->fd,
                                 &status);
}

static int describe_failure(const struct local_reader *reader, uint64_t number, int code,
                            struct error *error)
{
    const char *path = find_object(reader, number).path;
    if (code == -ENOENT || code == -ENOTDIR || code == -ELOOP)
        return error_set(error, -ESTALE, "%s: gone since it was indexed", path);
    if (code == -ENODATA)
        return error_set(error, -ESTALE, "%s: cut off since it was indexed", path);
    if (code == -ESTALE)
        return error_set(error, -ESTALE, "%s: changed since it was indexed", path);
    error_write_system(error, code, "%s", path);
    return -EIO;
}

static int check_file(struct local_reader *reader, uint32_t object)
{
    struct open_file *file;
    TRY(fd_cache_acquire(&reader->files, object, true, open_object, reader, &file));
    uint64_t stamp;
    int result = validate_file(reader, file, &stamp);
    fd_cache_release(file, result < 0);
    return result;
}

/* A descriptor that was kept open may be of a file whose name a good copy has taken since. */
static int local_check(struct reader *base, uint32_t object, struct error *error)
{
    struct local_reader *reader = (struct local_reader *)base;
    int result = check_file(reader, object);
    if (result < 0 && find_object(reader, object).is_checked)
        result = check_file(reader, object);
    return result < 0 ? describe_failure(reader, object, result, error) : 0;
}

/* Takes as many of the first ranges as it can, and fails only as the very first one's file does. */
static int open_group(struct local_reader *reader, const struct read_range *ranges, size_t count,
                      uint64_t key_flags, struct read_group *group)
{
    uint64_t keys[FILE_READ_GROUP_LIMIT];
    uint16_t slots[FILE_SLOTS] = {0}; /* by object number; a position in `keys`, plus one */
    size_t key_count = 0;
    count = MIN(count, COUNT_OF(group->reads));
    for (size_t i = 0; i < count; i++) {
        size_t slot = ranges[i].object % FILE_SLOTS;
        while (slots[slot] && (uint32_t)keys[slots[slot] - 1] != ranges[i].object)
            slot = (slot + 1) % FILE_SLOTS;
        if (!slots[slot]) {
            group->stamps[key_count] = 0;
            keys[key_count++] = ranges[i].object | key_flags;
            slots[slot] = (uint16_t)key_count;
        }
        group->file_of[i] = (uint8_t)(slots[slot] - 1);
    }
    int held =
        fd_cache_acquire_all(&reader->files, keys, key_count, open_object, reader, group->files);
    TRY(held);
    group->file_count = (size_t)held;
    for (group->count = 0; group->count < count && group->file_of[group->count] < held;
         group->count++) {
        const struct read_range *range = &ranges[group->count];
        group->reads[group->count] =
            (struct file_read){group->files[group->file_of[group->count]]->fd, range->size,
                               range->offset, .destination = range->destination};
    }
    return 0;
}

static bool bypasses_page_cache(const struct local_reader *reader)
{
    return (reader->forces_odirect || reader->trial.has_failed) && !reader->lacks_odirect;
}

static bool local_is_cold(struct reader *base)
{
    const struct local_reader *reader = (struct local_reader *)base;
    return read_engine_is_cold(&reader->engine) || bypasses_page_cache(reader);
}

/* A file that cannot be opened is left for its read to report. */
static void advise(struct local_reader *reader, const struct read_range *ranges, size_t count)
{
    struct read_group group;
    for (size_t done = 0; done < count; done += group.count) {
        if (open_group(reader, ranges + done, count - done, 0, &group) < 0)
            return;
        file_read_advise(&reader->engine, group.reads, group.count);
        fd_cache_release_all(group.files, group.file_count);
    }
}

static struct odirect *get_odirect(struct local_reader *reader)
{
    struct odirect *created = reader->odirect ? NULL : odirect_create();
    if (created &&
        !atomic_compare_exchange_strong(&reader->odirect, &(struct odirect *){0}, created))
        odirect_free(created);
    reader->lacks_odirect = !reader->odirect;
    return reader->odirect;
}

static struct odirect_range odirect_range_of(const struct read_group *group, size_t position,
                                             uint64_t stamp)
{
    const struct file_read *read = &group->reads[position];
    return (struct odirect_range){(uint32_t)group->files[group->file_of[position]]->key, read->size,
                                  stamp, read->offset};
}

/* Starts on the group's first ranges, and returns their number. A file that fails its check is
 * opened afresh next time, since its name may lead to a good copy. */
static size_t start_odirect_group(struct local_reader *reader, struct read_group *group,
                                  struct local_ticket *ticket)
{
    size_t added = 0;
    for (; added < group->count && group->reads[added].fd >= 0; added++) {
        struct open_file **file = &group->files[group->file_of[added]];
        uint64_t *stamp = &group->stamps[group->file_of[added]];
        if (*stamp == 0 && validate_file(reader, *file, stamp) < 0) {
            fd_cache_release(TAKE(*file), true);
            break;
        }
        if (!odirect_add(reader->odirect, &ticket->buffer, (*file)->fd,
                         odirect_range_of(group, added, *stamp)))
            break;
    }
    odirect_start(ticket->buffer);
    fd_cache_release_all(group->files, group->file_count);
    return added;
}

static bool wants_odirect(const struct local_reader *reader, const struct read_range *ranges,
                          size_t count)
{
    if (count == 0 || !ranges[0].is_planned || !bypasses_page_cache(reader))
        return false;
    uint64_t bytes = 0;
    for (const struct read_range *range = ranges; range < ranges + count; range++)
        bytes += (uint64_t)range->wanted.before + range->size + range->wanted.after;
    return reader->forces_odirect || bytes >= count * SMALLEST_ODIRECT_MEAN;
}

/* Returns how many of the first ranges it has started on. */
static size_t start_odirect(struct local_reader *reader, struct local_ticket *ticket, size_t count)
{
    if (!wants_odirect(reader, ticket->ranges, count) || !get_odirect(reader))
        return 0;
    struct read_group group;
    size_t done = 0;
    for (bool goes_on = true; goes_on && done < count;) {
        if (open_group(reader, ticket->ranges + done, count - done, ODIRECT_KEY, &group) < 0)
            break;
        size_t added = start_odirect_group(reader, &group, ticket);
        goes_on = added == group.count;
        done += added;
    }
    return done;
}

/* Leaves only the reads that buffers could not fill. */
static void copy_from_buffers(struct local_reader *reader, struct read_group *group)
{
    size_t left = 0;
    for (size_t i = 0; i < group->count; i++) {
        uint32_t number = (uint32_t)group->files[group->file_of[i]]->key;
        uint64_t *used = &group->stamps[group->file_of[i]];
        uint64_t stamp = *used;
        struct object object = find_object(reader, number);
        if ((stamp != 0 ||
             local_validator_accepted_stamp(&reader->validator, number, &object, &stamp)) &&
            odirect_copy(reader->odirect, odirect_range_of(group, i, stamp),
                         group->reads[i].destination)) {
            *used = stamp;
            continue;
        }
        group->file_of[left] = group->file_of[i];
        group->reads[left++] = group->reads[i];
    }
    group->count = left;
}

static void read_bytes(struct local_reader *reader, struct read_group *group)
{
    for (size_t i = 0; i < group->count && !read_engine_is_cold(&reader->engine); i++) {
        const char *mapping = fd_cache_mapping(group->files[group->file_of[i]]);
        group->reads[i].mapped = mapping ? mapping + group->reads[i].offset : NULL;
    }
    file_read_group(&reader->engine, group->reads, group->count);
}

/* Releases the group's files. A change outranks a failed read, since it is the likely cause.
 * `may_be_replaced` is set if a file's name may lead to a good copy other than what was read. */
static int finish_group(struct local_reader *reader, struct read_group *group,
                        bool *may_be_replaced, struct error *error)
{
    int result = 0;
    for (size_t i = 0; i < group->count && result == 0; i++) {
        if (group->reads[i].result < 0)
            result = describe_failure(reader, group->files[group->file_of[i]]->key,
                                      group->reads[i].result, error);
    }
    for (size_t i = 0; i < group->file_count && !reader->ignores_changes; i++) {
        uint64_t stamp = 0;
        int comparison = validate_file(reader, group->files[i], &stamp);
        *may_be_replaced |= group->stamps[i] != 0 && group->stamps[i] != stamp;
        if (comparison == 0)
            continue;
        result = describe_failure(reader, group->files[i]->key, comparison, error);
        *may_be_replaced |= find_object(reader, group->files[i]->key).is_checked;
        fd_cache_release(TAKE(group->files[i]), true);
    }
    fd_cache_release_all(group->files, group->file_count);
    return result;
}

static int read_in_groups(struct local_reader *reader, const struct read_range *ranges,
                          size_t count, struct error *error)
{
    struct read_group group;
    size_t repeated = SIZE_MAX; /* where the group starts that is being read again */
    for (size_t done = 0; done < count;) {
        int result = open_group(reader, ranges + done, count - done, 0, &group);
        if (result < 0)
            return describe_failure(reader, ranges[done].object, result, error);
        size_t taken = group.count;
        if (reader->odirect && done != repeated)
            copy_from_buffers(reader, &group);
        read_bytes(reader, &group);
        bool may_be_replaced = false;
        result = finish_group(reader, &group, &may_be_replaced, error);
        if (may_be_replaced && done != repeated) {
            repeated = done;
            continue;
        }
        TRY(result);
        done += taken;
    }
    return 0;
}

/* The kernel follows a reader that goes through a file in order, unless advice gets there first. */
static bool is_left_to_the_kernel(const struct local_ticket *ticket)
{
    if (ticket->count == 0)
        return false;
    const struct read_range *last = &ticket->ranges[ticket->count - 1];
    return last->ahead > 0 ||
           (ticket->count == 1 && last->size <= MAX(SMALL_READ, last->wanted.after));
}

static int local_submit(struct reader *base, const struct read_range *ranges, size_t count,
                        struct read_ticket **ticket, struct error *error)
{
    struct local_reader *reader = (struct local_reader *)base;
    struct local_ticket *created = malloc(sizeof(*created));
    if (!created)
        return error_no_memory(error);
    *created = (struct local_ticket){.base = {base}, .ranges = ranges, .count = count};
    while (created->count > 0 && !ranges[created->count - 1].destination)
        created->count--;
    size_t started = start_odirect(reader, created, count);
    if (is_left_to_the_kernel(created))
        started = MAX(started, created->count);
    if (local_is_cold(base))
        advise(reader, ranges + started, count - started);
    *ticket = &created->base;
    return 0;
}

static void local_cancel(struct read_ticket *ticket)
{
    odirect_release(((struct local_ticket *)ticket)->buffer);
    free(ticket);
}

static void count_served(struct local_reader *reader, const struct local_ticket *ticket)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < ticket->count; i++)
        bytes += ticket->ranges[i].size;
    counters_add_served(TIER_SOURCE, ticket->count, bytes);
    counters_add(COUNTER_SOURCE_REQUESTS, ticket->count);
    counters_add(COUNTER_SOURCE_BYTES, bytes);
    page_cache_trial_note_read(&reader->trial, bytes);
}

static int local_wait(struct read_ticket *base, struct error *error)
{
    struct local_reader *reader = (struct local_reader *)base->reader;
    struct local_ticket *ticket = (struct local_ticket *)base;
    int result = read_in_groups(reader, ticket->ranges, ticket->count, error);
    if (result == 0)
        count_served(reader, ticket);
    local_cancel(base);
    return result;
}

/* The page cache takes them, and reading each one's last byte waits for that. */
static int local_prefetch(struct reader *base, const struct read_range *ranges, size_t count,
                          struct error *error)
{
    struct local_reader *reader = (struct local_reader *)base;
    char byte;
    for (size_t i = 0; i < count; i++) {
        /* With a destination, the advice has been given by the time that it returns. */
        struct read_range urgent = ranges[i];
        urgent.destination = &byte;
        advise(reader, &urgent, 1);
    }
    for (size_t i = 0; i < count; i++) {
        struct read_range last = {.object = ranges[i].object,
                                  .size = 1,
                                  .offset = ranges[i].offset + ranges[i].size - 1,
                                  .destination = &byte};
        TRY(read_in_groups(reader, &last, 1, error));
    }
    return 0;
}

static int local_evict(struct reader *base, const struct read_range *ranges, size_t count,
                       struct error *error)
{
    (void)error;
    for (size_t i = 0; i < count; i++)
        local_validator_distrust(&((struct local_reader *)base)->validator, ranges[i].object);
    return 0;
}

/* Past the page cache, a client gets its bytes sooner through the mount. */
static bool local_locate(struct reader *base, const struct read_range *range, struct place *place)
{
    struct local_reader *reader = (struct local_reader *)base;
    if (bypasses_page_cache(reader))
        return false;
    struct object object = find_object(reader, range->object);
    *place = (struct place){.kind = PLACE_SOURCE, .size = range->size, .offset = range->offset};
    return local_validator_accepted_stamp(&reader->validator, range->object, &object,
                                          &place->proof);
}

static bool allows_copy(const void *reader, const struct open_file *file)
{
    return find_object(reader, file->key).allows_copy;
}

static void local_forget(struct reader *base)
{
    struct local_reader *reader = (struct local_reader *)base;
    fd_cache_drop(&reader->files, allows_copy, reader);
    local_validator_forget(&reader->validator);
}

static void local_retire(struct reader *base)
{
    struct local_reader *reader = (struct local_reader *)base;
    fd_cache_shrink(&reader->files);
    if (reader->odirect)
        odirect_shrink(reader->odirect);
}

static void local_free(struct reader *base)
{
    struct local_reader *reader = (struct local_reader *)base;
    odirect_free(reader->odirect);
    fd_cache_end(&reader->files);
    local_validator_end(&reader->validator);
    free(reader);
}

/* Half of the descriptor limit stays free for rings, the index and /dev/fuse. */
static size_t descriptor_allowance(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur < 32)
        return 1;
    return MIN((limit.rlim_cur - 16) / 2, (rlim_t)MOST_OPEN_FILES);
}

int local_reader_create(struct object_catalog catalog, enum io_engine engine, bool ignores_changes,
                        struct reader **reader)
{
    static const struct reader_operations operations = {
        .check = local_check,
        .submit = local_submit,
        .wait = local_wait,
        .cancel = local_cancel,
        .prefetch = local_prefetch,
        .evict = local_evict,
        .locate = local_locate,
        .is_cold = local_is_cold,
        .forget = local_forget,
        .retire = local_retire,
        .free = local_free,
    };
    struct local_reader *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    created->base =
        (struct reader){.operations = &operations, .readahead_factor = 1, .is_local = true};
    created->catalog = catalog;
    fd_pool_init(&created->fd_pool, INT64_MAX);
    created->files =
        (struct fd_cache){.pool = &created->fd_pool, .capacity = descriptor_allowance()};
    /* Asking now puts a refusal in front of whoever mounts. */
    created->engine.ring =
        engine != IO_ENGINE_PREAD && uring_is_available() ? &uring_operations : NULL;
    created->engine.guard = sigbus_run;
    created->forces_odirect = engine == IO_ENGINE_ODIRECT;
    created->lacks_odirect = !created->engine.ring || ignores_changes;
    page_cache_trial_start(&created->trial, catalog, memory_limit());
    created->ignores_changes = ignores_changes;
    created->validator.trusts_checksums = !ignores_changes;
    if (local_validator_start(&created->validator, catalog) < 0) {
        local_free(&created->base);
        return -ENOMEM;
    }
    *reader = &created->base;
    return 0;
}
