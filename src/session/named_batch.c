#include <search.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/number.h"
#include "session/named_batch_file.h"

enum {
    KEEP_AFTER_LOOKUP_MS = 1000
};

static int compare_numbers(const void *left, const void *right)
{
    return COMPARE(((const struct shelf_file *)left)->number,
                   ((const struct shelf_file *)right)->number);
}

static int compare_names(const void *left, const void *right)
{
    const struct shelf_file *a = left;
    const struct shelf_file *b = right;
    return a->uid != b->uid ? COMPARE(a->uid, b->uid) : strcmp(a->name, b->name);
}

static void free_file(void *pointer)
{
    struct shelf_file *file = pointer;
    draft_text_unref(file->draft);
    plan_unref(file->plan);
    account_give(file->account, RESOURCE_NAMES, 1);
    free(file);
}

static void keep_file(void *file)
{
    (void)file;
}

int shelf_create(struct shelf **shelf)
{
    *shelf = calloc(1, sizeof(**shelf));
    if (!*shelf)
        return -ENOMEM;
    pthread_mutex_init(&(*shelf)->mutex, NULL);
    return 0;
}

void shelf_free(struct shelf *shelf)
{
    if (!shelf)
        return;
    tdestroy(shelf->by_name, keep_file);
    tdestroy(shelf->by_number, free_file);
    free(shelf);
}

struct shelf_file *shelf_file_by_number(struct shelf *shelf, uint64_t number)
{
    struct shelf_file key = {.number = number};
    struct shelf_file **found = tfind(&key, &shelf->by_number, compare_numbers);
    return found ? *found : NULL;
}

static struct shelf_file *file_by_name(struct shelf *shelf, uid_t uid, const char *name,
                                       const char *suffix)
{
    struct shelf_file key = {.uid = uid};
    if ((size_t)snprintf(key.name, sizeof(key.name), "%s%s", name, suffix) >= sizeof(key.name))
        return NULL;
    struct shelf_file **found = tfind(&key, &shelf->by_name, compare_names);
    return found ? *found : NULL;
}

void shelf_sweep(struct shelf *shelf)
{
    int64_t now = clock_ms();
    for (struct shelf_file *file = LIST_FIRST(&shelf->nameless), *next; file; file = next) {
        next = LIST_NEXT(file, nameless_link);
        if (file->open_count == 0 && now >= file->keep_until_ms) {
            LIST_REMOVE(file, nameless_link);
            tdelete(file, &shelf->by_number, compare_numbers);
            free_file(file);
        }
    }
}

static void take_name(struct shelf *shelf, struct shelf_file *file)
{
    if (!file)
        return;
    tdelete(file, &shelf->by_name, compare_names);
    file->has_name = false;
    LIST_INSERT_HEAD(&shelf->nameless, file, nameless_link);
}

/* The file must have no name, and the name must be free and short enough. */
static int give_name(struct shelf *shelf, struct shelf_file *file, const char *name,
                     const char *suffix)
{
    if (!file)
        return 0;
    stpcpy(stpcpy(file->name, name), suffix);
    if (!tsearch(file, &shelf->by_name, compare_names))
        return -ENOMEM;
    file->has_name = true;
    LIST_REMOVE(file, nameless_link);
    return 0;
}

static struct shelf_file *create_file(struct shelf *shelf, uid_t uid)
{
    AUTO(free) struct shelf_file *file = malloc(sizeof(*file));
    if (!file)
        return NULL;
    *file = (struct shelf_file){.number = ++shelf->last_number, .uid = uid};
    clock_gettime(CLOCK_REALTIME, &file->mtime);
    if (!tsearch(file, &shelf->by_number, compare_numbers))
        return NULL;
    LIST_INSERT_HEAD(&shelf->nameless, file, nameless_link);
    return TAKE(file);
}

int shelf_set_archive(struct shelf *shelf, const struct shelf_file *manifest, struct plan *plan)
{
    take_name(shelf, file_by_name(shelf, manifest->uid, manifest->name, SHELF_ARCHIVE_SUFFIX));
    shelf_sweep(shelf);
    if (!plan)
        return 0;
    struct shelf_file *archive = create_file(shelf, manifest->uid);
    if (!archive)
        return -ENOMEM;
    archive->plan = plan_ref(plan);
    return give_name(shelf, archive, manifest->name, SHELF_ARCHIVE_SUFFIX);
}

static uint64_t hand_out(struct shelf_file *file)
{
    file->keep_until_ms = clock_ms() + KEEP_AFTER_LOOKUP_MS;
    return file->number;
}

int shelf_find(struct shelf *shelf, uid_t uid, const char *name, uint64_t *number)
{
    LOCKED(&shelf->mutex);
    shelf_sweep(shelf);
    struct shelf_file *file = file_by_name(shelf, uid, name, "");
    if (!file)
        return -ENOENT;
    *number = hand_out(file);
    return 0;
}

int shelf_find_plan(struct shelf *shelf, uid_t uid, const char *name, struct plan **plan,
                    uint64_t *number)
{
    LOCKED(&shelf->mutex);
    const struct shelf_file *archive = file_by_name(shelf, uid, name, SHELF_ARCHIVE_SUFFIX);
    if (!archive)
        return -ENOENT;
    *plan = plan_ref(archive->plan);
    *number = archive->number;
    return 0;
}

struct lister {
    uid_t uid;
    struct buffer *items;
    int result;
};

static void list_file(const void *node, VISIT order, void *context)
{
    const struct shelf_file *file = *(struct shelf_file *const *)node;
    struct lister *lister = context;
    if ((order != postorder && order != leaf) || file->uid != lister->uid)
        return;
    size_t name_size = strlen(file->name) + 1;
    size_t size = round_up(sizeof(struct shelf_item) + name_size, sizeof(uint64_t));
    struct shelf_item *item = buffer_extend(lister->items, size);
    if (!item) {
        lister->result = -ENOMEM;
        return;
    }
    *item = (struct shelf_item){.number = file->number, .record_size = size};
    memcpy(item->name, file->name, name_size);
}

int shelf_list(struct shelf *shelf, uid_t uid, struct buffer *items)
{
    LOCKED(&shelf->mutex);
    struct lister lister = {.uid = uid, .items = items};
    twalk_r(shelf->by_name, list_file, &lister);
    return lister.result;
}

int shelf_status(struct shelf *shelf, uint64_t number, struct shelf_status *status)
{
    LOCKED(&shelf->mutex);
    const struct shelf_file *file = shelf_file_by_number(shelf, number);
    if (!file)
        return -ESTALE;
    *status = (struct shelf_status){
        .is_archive = file->plan != NULL,
        .has_name = file->has_name,
        .uid = file->uid,
        .size = file->plan ? file->plan->stream_size : file->draft->size,
        .mtime = file->mtime,
    };
    return 0;
}

static int check_manifest_name(const char *name)
{
    size_t size = strlen(name);
    size_t suffix_size = strlen(SHELF_ARCHIVE_SUFFIX);
    if (size + suffix_size > NAME_MAX)
        return -ENAMETOOLONG;
    return size >= suffix_size && strcmp(name + size - suffix_size, SHELF_ARCHIVE_SUFFIX) == 0
               ? -EINVAL
               : 0;
}

int shelf_add(struct shelf *shelf, const struct asker *asker, const char *name, uint64_t *number)
{
    TRY(check_manifest_name(name));
    LOCKED(&shelf->mutex);
    struct shelf_file *file = file_by_name(shelf, asker->uid, name, "");
    if (!file) {
        file = create_file(shelf, asker->uid);
        if (!file || !(file->draft = draft_text_create(asker->account)))
            return -ENOMEM;
        TRY(journal_take(asker, RESOURCE_NAMES, 1));
        file->account = asker->account;
        TRY(give_name(shelf, file, name, ""));
    }
    *number = hand_out(file);
    return 0;
}

struct pair {
    struct shelf_file *manifest;
    struct shelf_file *archive;
};

static int take_names(struct shelf *shelf, uid_t uid, const char *name, struct pair *pair)
{
    pair->manifest = file_by_name(shelf, uid, name, "");
    pair->archive = file_by_name(shelf, uid, name, SHELF_ARCHIVE_SUFFIX);
    if (!pair->manifest)
        return -ENOENT;
    if (pair->manifest->plan)
        return -EPERM;
    take_name(shelf, pair->manifest);
    take_name(shelf, pair->archive);
    return 0;
}

int shelf_remove(struct shelf *shelf, uid_t uid, const char *name)
{
    LOCKED(&shelf->mutex);
    struct pair removed;
    TRY(take_names(shelf, uid, name, &removed));
    removed.manifest->keep_until_ms = 0;
    if (removed.archive)
        removed.archive->keep_until_ms = 0;
    shelf_sweep(shelf);
    return 0;
}

int shelf_rename(struct shelf *shelf, uid_t uid, const char *name, const char *new_name,
                 bool may_replace)
{
    TRY(check_manifest_name(new_name));
    LOCKED(&shelf->mutex);
    if (!may_replace && file_by_name(shelf, uid, new_name, ""))
        return -EEXIST;
    struct pair moved;
    struct pair replaced;
    TRY(take_names(shelf, uid, name, &moved));
    take_names(shelf, uid, new_name, &replaced);
    TRY(give_name(shelf, moved.manifest, new_name, ""));
    TRY(give_name(shelf, moved.archive, new_name, SHELF_ARCHIVE_SUFFIX));
    shelf_sweep(shelf);
    return 0;
}
