/* Reads local objects in groups: pin their files, move the bytes, then compare each file's stamp
 * with the index. Comparing after the copy is what makes a racing writer harmless, since a write
 * moves the file's times before it moves any data. */
#include <sys/resource.h>

#include "backend/validate.h"
#include "base/counters.h"
#include "base/number.h"
#include "io/file_read.h"
#include "io/uring.h"

enum {
    /* After meeting the disk, this much is read asynchronously before memory is tried again. */
    ASYNC_COUNTDOWN = 2048,
    ASYNC_COUNTDOWN_UNIT_BYTES = 64 * 1024,
    MOST_OPEN_FILES = 16384, /* well under the kernel's 65,530 mappings */
    PIN_SLOTS = 2 * FILE_READ_GROUP_LIMIT,
};

_Static_assert((int)FILE_READ_GROUP_LIMIT <= (int)URING_DEPTH,
               "a whole group is in flight at once");

struct local_reader {
    struct reader base;
    struct object_catalog catalog;
    struct fd_pool fd_pool;
    struct fd_cache files; /* by object number */
    bool uses_ring;
    bool ignores_changes;
    struct local_validator validator;
    _Atomic int64_t async_countdown_left;
};

struct local_ticket {
    struct read_ticket base;
    const struct read_range *ranges;
    size_t count;
};

struct pin {
    struct open_file *file;
    bool was_read;
};

struct read_group {
    size_t read_count;
    struct file_read reads[FILE_READ_GROUP_LIMIT];
    size_t pin_count;
    bool may_be_replaced; /* a file failed whose name may lead to a good copy by now */
    struct pin pins[FILE_READ_GROUP_LIMIT];
    uint16_t pin_slots[PIN_SLOTS]; /* by object number; a position in `pins`, plus one */
};

static struct object find_object(const struct local_reader *reader, uint64_t number)
{
    return reader->catalog.find(reader->catalog.context, (uint32_t)number);
}

static int open_object(const void *reader, struct open_file *file)
{
    struct object object = find_object(reader, file->key);
    file->size = object.size;
    file->fd = source_open_object(object.source, object.path);
    return MIN(file->fd, 0);
}

static int validate_file(struct local_reader *reader, const struct open_file *file)
{
    struct object object = find_object(reader, file->key);
    return local_validator_check(&reader->validator, (uint32_t)file->key, &object, file->fd);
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
    int result = validate_file(reader, file);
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

static int add_to_group(struct local_reader *reader, struct read_group *group,
                        const struct read_range *range)
{
    size_t slot = range->object % PIN_SLOTS;
    while (group->pin_slots[slot] &&
           group->pins[group->pin_slots[slot] - 1].file->key != range->object)
        slot = (slot + 1) % PIN_SLOTS;
    if (!group->pin_slots[slot]) {
        struct open_file *file;
        TRY(fd_cache_acquire(&reader->files, range->object, group->pin_count == 0, open_object,
                             reader, &file));
        group->pins[group->pin_count++] = (struct pin){.file = file};
        group->pin_slots[slot] = (uint16_t)group->pin_count;
    }
    struct pin *pin = &group->pins[group->pin_slots[slot] - 1];
    pin->was_read |= range->destination != NULL;
    group->reads[group->read_count++] = (struct file_read){
        .file = pin->file,
        .offset = range->offset,
        .destination = range->destination,
        .size = range->size,
    };
    return 0;
}

static bool local_is_cold(struct reader *base)
{
    return ((struct local_reader *)base)->async_countdown_left > 0;
}

static void read_bytes(struct local_reader *reader, struct file_read *reads, size_t count)
{
    size_t done = 0;
    if (!local_is_cold(&reader->base)) {
        bool waited;
        done = read_mmap(reads, count, &waited);
        if (waited)
            reader->async_countdown_left = ASYNC_COUNTDOWN;
    }
    if (done == count)
        return;
    read_uring(reads + done, count - done, reader->uses_ring);

    int64_t spent = 0;
    for (size_t i = done; i < count && reads[i].destination; i++)
        spent += 1 + reads[i].size / ASYNC_COUNTDOWN_UNIT_BYTES;
    reader->async_countdown_left -= spent;
}

/* Unpins the group's files. A change outranks a failed read, since it is the likely cause. */
static int finish_group(struct local_reader *reader, struct read_group *group, struct error *error)
{
    int result = 0;

    for (size_t i = 0; i < group->read_count && result == 0; i++) {
        const struct file_read *read = &group->reads[i];
        if (read->result < 0)
            result = describe_failure(reader, read->file->key, read->result, error);
    }

    for (size_t i = 0; i < group->pin_count; i++) {
        struct open_file *file = group->pins[i].file;
        bool matters = group->pins[i].was_read && !reader->ignores_changes;
        int comparison = matters ? validate_file(reader, file) : 0;
        if (comparison < 0)
            result = describe_failure(reader, file->key, comparison, error);
        group->may_be_replaced |= comparison < 0 && find_object(reader, file->key).is_checked;
        fd_cache_release(file, comparison < 0);
    }
    return result;
}

static int read_in_groups(struct local_reader *reader, const struct read_range *ranges,
                          size_t count, struct error *error)
{
    struct read_group group;
    size_t repeated = SIZE_MAX; /* where the group starts that is being read again */
    for (size_t next = 0; next < count;) {
        size_t first = next;
        group.read_count = group.pin_count = 0;
        group.may_be_replaced = false;
        memset(group.pin_slots, 0, sizeof(group.pin_slots));
        int open_result = 0;
        while (open_result == 0 && next < count && group.read_count < FILE_READ_GROUP_LIMIT) {
            open_result = add_to_group(reader, &group, &ranges[next]);
            next += open_result == 0;
        }
        read_bytes(reader, group.reads, group.read_count);
        int result = finish_group(reader, &group, error);
        if (group.may_be_replaced && first != repeated) {
            next = repeated = first;
            continue;
        }
        TRY(result);

        if (open_result < 0 && !ranges[next].destination)
            return 0;
        if (open_result < 0 && open_result != -EAGAIN)
            return describe_failure(reader, ranges[next].object, open_result, error);
    }
    return 0;
}

static int local_submit(struct reader *base, const struct read_range *ranges, size_t count,
                        struct read_ticket **ticket, struct error *error)
{
    struct local_ticket *created = malloc(sizeof(*created));
    if (!created)
        return error_no_memory(error);
    *created = (struct local_ticket){{base}, ranges, count};
    *ticket = &created->base;
    return 0;
}

static void local_cancel(struct read_ticket *ticket)
{
    free(ticket);
}

static int local_wait(struct read_ticket *base, struct error *error)
{
    AUTO(free) struct local_ticket *ticket = (struct local_ticket *)base;
    const struct read_range *ranges = ticket->ranges;
    size_t count = ticket->count;
    TRY(read_in_groups((struct local_reader *)base->reader, ranges, count, error));
    struct served served = {0};
    for (; served.hits < count && ranges[served.hits].destination; served.hits++)
        served.bytes += ranges[served.hits].size;
    counters_add_served(TIER_SOURCE, served.hits, served.bytes);
    counters_add(COUNTER_SOURCE_REQUESTS, served.hits);
    counters_add(COUNTER_SOURCE_BYTES, served.bytes);
    return 0;
}

/* The page cache takes them, and reading each one's last byte waits for that. */
static int local_prefetch(struct reader *base, const struct read_range *ranges, size_t count,
                          struct error *error)
{
    struct local_reader *reader = (struct local_reader *)base;
    reader->async_countdown_left = ASYNC_COUNTDOWN;
    TRY(read_in_groups(reader, ranges, count, error));
    for (size_t i = 0; i < count; i++) {
        char byte;
        struct read_range last = {.object = ranges[i].object,
                                  .size = 1,
                                  .offset = ranges[i].offset + ranges[i].size - 1,
                                  .destination = &byte};
        TRY(read_in_groups(reader, &last, 1, error));
    }
    return 0;
}

static bool local_locate(struct reader *base, const struct read_range *range, struct place *place)
{
    struct local_reader *reader = (struct local_reader *)base;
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
    fd_cache_shrink(&((struct local_reader *)base)->files);
}

static void local_free(struct reader *base)
{
    struct local_reader *reader = (struct local_reader *)base;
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
    created->uses_ring = engine == IO_ENGINE_AUTO && uring_is_available();
    created->ignores_changes = ignores_changes;
    if (local_validator_start(&created->validator, catalog) < 0) {
        local_free(&created->base);
        return -ENOMEM;
    }
    *reader = &created->base;
    return 0;
}
