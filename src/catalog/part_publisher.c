#include "catalog/part_publisher.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"
#include "base/log.h"
#include "base/number.h"
#include "base/parallel.h"
#include "base/u64_map.h"
#include "catalog/index_mode.h"
#include "index/parts_writer.h"
#include "index/splice.h"

#define BYTES_AT_ONCE (32 * MIB)

enum {
    PARTS_AT_ONCE = 512,
    /* Each part waits for a store's answer, or for a sync. */
    THREADS = 128,
};

struct waiting_part {
    struct part_name name;
    struct buffer columns;
    /* Or else it is copied from there. */
    const struct index *from;
    const struct part *original;
    bool is_lost;
};

struct publisher {
    const struct part_destination *destination;
    struct part_origins origins;
    int parts_fd;
    struct stat root_status;
    struct u64_map in_place; /* the high half of a part's hash, by its low half */
    size_t count;
    uint64_t bytes;
    struct waiting_part waiting[PARTS_AT_ONCE];
};

static void drop_waiting(struct publisher *publisher)
{
    for (; publisher->count > 0; publisher->count--)
        buffer_release(&publisher->waiting[publisher->count - 1].columns);
    publisher->bytes = 0;
}

static void publisher_free(struct publisher *publisher)
{
    drop_waiting(publisher);
    u64_map_release(&publisher->in_place);
    cleanup_close(&publisher->parts_fd);
    free(publisher);
}
DEFINE_CLEANUP(struct publisher, publisher_free)

static struct path path_of(const struct part_destination *destination, const char *name)
{
    struct path path;
    snprintf(path.data, sizeof(path.data), "%s/" PARTS_DIRECTORY "/%s", destination->directory,
             name);
    return path;
}

static int write_local(const struct publisher *publisher, const char *name, struct slice stored)
{
    char unfinished[sizeof(struct part_name) + sizeof(".new")];
    snprintf(unfinished, sizeof(unfinished), "%s.new", name);
    AUTO(close)
    int fd = index_mode_create(publisher->parts_fd, unfinished, publisher->destination->readers);
    TRY(fd);
    int result = file_write_all(fd, stored.data, stored.size);
    if (result == 0 &&
        (fsync(fd) < 0 || renameat(publisher->parts_fd, unfinished, publisher->parts_fd, name) < 0))
        result = -errno;
    if (result < 0)
        unlinkat(publisher->parts_fd, unfinished, 0);
    return result;
}

static int make_stored(struct waiting_part *part, struct buffer *stored, struct error *error)
{
    if (!part->from)
        return columns_compress(buffer_slice(&part->columns), stored) < 0 ? error_no_memory(error)
                                                                          : 0;
    AUTO(part_fetch_release)
    struct part_fetch fetch = {.hash = part->original->hash, .size = part->original->size};
    index_fetch_parts(part->from, &fetch, 1);
    *stored = fetch.stored;
    fetch.stored = (struct buffer){0};
    part->is_lost = fetch.result == -EBADMSG;
    return part_fetch_result(&fetch, error);
}

/* It replaces whatever has the name, since that may be a damaged copy. */
static int store_part(void *context, size_t position, struct error *error)
{
    struct publisher *publisher = context;
    const struct part_destination *destination = publisher->destination;
    struct waiting_part *part = &publisher->waiting[position];
    AUTO(buffer_release) struct buffer stored = {0};
    TRY(make_stored(part, &stored, error));
    struct path path = path_of(destination, part->name.text);
    if (destination->remote)
        return source_put(destination->remote, path.data, buffer_slice(&stored), NULL, error);
    int result = write_local(publisher, part->name.text, buffer_slice(&stored));
    return result < 0 ? error_system(error, result, "%s", path.data) : 0;
}

static int store_waiting(struct publisher *publisher, struct error *error)
{
    int result = parallel_run(publisher->count, THREADS, store_part, publisher, error);
    for (size_t i = 0; i < publisher->count; i++) {
        if (publisher->waiting[i].is_lost)
            publisher->origins.plan->damaged = publisher->waiting[i].from;
    }
    drop_waiting(publisher);
    return result;
}

/* A local part must also be open to all who can open the new root. */
static bool is_in_place(const struct publisher *publisher, struct wide_hash hash)
{
    if (u64_map_find(&publisher->in_place, hash.low | 1) != (hash.high | 1))
        return false;
    const struct stat *root = &publisher->root_status;
    struct stat status;
    return publisher->destination->remote ||
           (fstatat(publisher->parts_fd, part_name_of(hash).text, &status, 0) == 0 &&
            !(root->st_mode & ~status.st_mode & (S_IRGRP | S_IROTH)) &&
            (status.st_mode & S_IROTH ||
             (status.st_uid == root->st_uid && status.st_gid == root->st_gid)));
}

static int note_in_place(struct publisher *publisher, struct wide_hash hash)
{
    return u64_map_set(&publisher->in_place, hash.low | 1, hash.high | 1);
}

static bool is_waiting(const struct publisher *publisher, const struct part_name *name)
{
    for (size_t i = 0; i < publisher->count; i++) {
        if (strcmp(publisher->waiting[i].name.text, name->text) == 0)
            return true;
    }
    return false;
}

static int add_waiting(struct publisher *publisher, struct wide_hash hash,
                       struct waiting_part added, struct slice columns, struct error *error)
{
    added.name = part_name_of(hash);
    if (is_in_place(publisher, hash) || is_waiting(publisher, &added.name))
        return 0;
    struct waiting_part *part = &publisher->waiting[publisher->count++];
    *part = added;
    if (buffer_append(&part->columns, columns.data, columns.size) < 0 ||
        note_in_place(publisher, hash) < 0)
        return error_no_memory(error);
    publisher->bytes += columns.size;
    bool is_full = publisher->count == PARTS_AT_ONCE || publisher->bytes >= BYTES_AT_ONCE;
    return is_full ? store_waiting(publisher, error) : 0;
}

static int put_part(void *context, struct wide_hash hash, struct slice columns, struct error *error)
{
    return add_waiting(context, hash, (struct waiting_part){0}, columns, error);
}

static int keep_part(void *context, const struct index *from, const struct part *part,
                     struct error *error)
{
    struct publisher *publisher = context;
    if (from == publisher->origins.previous && note_in_place(publisher, part->hash) < 0)
        return error_no_memory(error);
    return add_waiting(publisher, part->hash, (struct waiting_part){.from = from, .original = part},
                       slice_of(""), error);
}

static int start_publisher(struct publisher *publisher, int root_fd, struct error *error)
{
    const struct part_destination *destination = publisher->destination;
    const struct index *previous = publisher->origins.previous;
    for (size_t i = 0; previous && previous->root && i < root_part_count(previous->root); i++) {
        const struct part *part = root_part(previous->root, i);
        bool was_read =
            part->kind >= PART_KIND_COUNT || bitset_has(&previous->loaded_parts, (uint32_t)i);
        if (was_read && note_in_place(publisher, part->hash) < 0)
            return error_no_memory(error);
    }
    if (destination->remote)
        return 0;
    publisher->parts_fd = file_open_subdirectory(destination->directory_fd, PARTS_DIRECTORY, 0777);
    int result = publisher->parts_fd;
    if (result >= 0 && fstat(root_fd, &publisher->root_status) < 0)
        result = -errno;
    return result < 0 ? file_report(error, result, path_of(destination, "").data) : 0;
}

static int write_root(const struct root *root, int fd)
{
    AUTO(buffer_release) struct buffer columns = {0};
    AUTO(buffer_release) struct buffer file = {0};
    TRY(root_encode(root, &columns));
    TRY(root_pack(buffer_slice(&columns), &file));
    return file_write_all(fd, file.data, file.size);
}

/* A share is cut for the whole that it is going to be joined into. */
static uint64_t choose_usual_nodes(const struct index *whole, struct part_origins origins)
{
    const struct root *earlier = origins.previous ? origins.previous->root : NULL;
    uint64_t count =
        origins.plan ? splice_node_count(whole, origins.plan) * MAX(origins.plan->share_count, 1U)
                     : index_node_count(whole);
    return parts_usual_nodes(count, earlier ? earlier->fields[FIELD_USUAL_NODES] : 0);
}

int part_publisher_write(const struct part_destination *destination, const struct index *whole,
                         const struct removals *removals, struct part_origins origins,
                         const char *scratch_directory, int root_fd, struct error *error)
{
    AUTO(publisher_free) struct publisher *publisher = calloc(1, sizeof(*publisher));
    if (!publisher)
        return error_no_memory(error);
    publisher->destination = destination;
    publisher->parts_fd = -1;
    publisher->origins = origins;
    TRY(start_publisher(publisher, root_fd, error));

    struct parts_options options = {
        .scratch_directory = scratch_directory,
        .usual_nodes = choose_usual_nodes(whole, origins),
        .sink = {put_part, keep_part, publisher},
        .plan = origins.plan,
    };
    AUTO(root_release) struct root root = {0};
    TRY(parts_write(whole, &options, &root, error));
    TRY(removals_write(removals, &options, &root, error));
    TRY(store_waiting(publisher, error));
    int result = write_root(&root, root_fd);
    if (result == 0 && !destination->remote && fsync(publisher->parts_fd) < 0)
        result = -errno;
    return result < 0 ? error_system(error, result, "%s", scratch_directory) : 0;
}

/* Listing. */

struct listed_part {
    struct part_name name;
    bool is_spared;
};

static int add_name(struct buffer *parts, struct slice name)
{
    struct listed_part part = {0};
    if (name.size != sizeof(part.name.text) - 1)
        return 0;
    memcpy(part.name.text, name.data, name.size);
    return strspn(part.name.text, "0123456789abcdef") == name.size
               ? buffer_append(parts, &part, sizeof(part))
               : 0;
}

static int add_listed(void *parts, const struct listed_object *object)
{
    return add_name(parts, path_base(slice_of(object->path)));
}

/* Gives -ENOENT where no version has ever had parts. */
static int open_local(const struct part_destination *destination)
{
    int fd = openat(destination->directory_fd, PARTS_DIRECTORY,
                    O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static int list_local(const struct part_destination *destination, struct buffer *parts)
{
    AUTO(close) int fd = open_local(destination);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    AUTO(closedir) DIR *directory = fdopendir(fd);
    if (!directory)
        return -errno;
    take_fd(&fd);
    for (const struct dirent *entry; (entry = readdir(directory));)
        TRY(add_name(parts, slice_of(entry->d_name)));
    return 0;
}

static size_t listed_count(const struct buffer *parts)
{
    return parts->size / sizeof(struct listed_part);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const struct listed_part *)left)->name.text,
                  ((const struct listed_part *)right)->name.text);
}

int part_publisher_list(const struct part_destination *destination, struct buffer *parts,
                        struct error *error)
{
    struct path path = path_of(destination, "");
    const struct source *remote = destination->remote;
    int result = remote ? remote->backend->list(remote, path.data, 0, add_listed, parts, error)
                        : list_local(destination, parts);
    if (result < 0)
        return remote && result != -ENOMEM ? result : error_system(error, result, "%s", path.data);
    if (parts->size > 0)
        qsort(parts->data, listed_count(parts), sizeof(struct listed_part), compare_names);
    return 0;
}

/* Deleting. */

void part_publisher_spare(struct buffer *parts, const struct root *root)
{
    for (size_t i = 0; parts->size > 0 && i < root_part_count(root); i++) {
        struct listed_part used = {.name = part_name_of(root_part(root, i)->hash)};
        struct listed_part *listed =
            bsearch(&used, parts->data, listed_count(parts), sizeof(used), compare_names);
        if (listed)
            listed->is_spared = true;
    }
}

struct removal {
    const struct part_destination *destination;
    const struct listed_part *parts;
    int parts_fd;
};

static int remove_part(void *context, size_t position, struct error *error)
{
    const struct removal *removal = context;
    const struct source *remote = removal->destination->remote;
    const struct listed_part *part = &removal->parts[position];
    if (part->is_spared)
        return 0;
    struct path path = path_of(removal->destination, part->name.text);
    TRY(lease_confirm(removal->destination->lease, error));
    if (remote)
        return remote->backend->remove(remote, path.data, error);
    return unlinkat(removal->parts_fd, part->name.text, 0) < 0
               ? error_system(error, -errno, "%s", path.data)
               : 0;
}

int part_publisher_remove(const struct part_destination *destination, const struct buffer *parts,
                          struct error *error)
{
    AUTO(close) int parts_fd = destination->remote ? -1 : open_local(destination);
    struct removal removal = {destination, (const struct listed_part *)parts->data, parts_fd};
    return parallel_run(listed_count(parts), THREADS, remove_part, &removal, error);
}

int part_publisher_restrict(const struct part_destination *destination, struct error *error)
{
    AUTO(buffer_release) struct buffer parts = {0};
    TRY(part_publisher_list(destination, &parts, error));
    AUTO(close) int parts_fd = open_local(destination);
    for (size_t i = 0; i < listed_count(&parts); i++) {
        const char *name = ((const struct listed_part *)parts.data)[i].name.text;
        int result = index_mode_restrict(parts_fd, name, destination->readers);
        if (result < 0)
            log_line("%s: cannot be closed: %s", path_of(destination, name).data,
                     strerror(-result));
    }
    return 0;
}
