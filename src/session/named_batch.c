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
    return COMPARE(((const struct named_batch_file *)left)->number,
                   ((const struct named_batch_file *)right)->number);
}

static int compare_names(const void *left, const void *right)
{
    const struct named_batch_file *a = left;
    const struct named_batch_file *b = right;
    return a->uid != b->uid ? COMPARE(a->uid, b->uid) : strcmp(a->name, b->name);
}

static void free_file(void *pointer)
{
    struct named_batch_file *file = pointer;
    draft_text_unref(file->draft);
    plan_unref(file->plan);
    account_give(file->account, RESOURCE_NAMES, 1);
    free(file);
}

static void keep_file(void *file)
{
    (void)file;
}

int named_batches_create(struct named_batches **named_batch)
{
    *named_batch = calloc(1, sizeof(**named_batch));
    if (!*named_batch)
        return -ENOMEM;
    pthread_mutex_init(&(*named_batch)->mutex, NULL);
    return 0;
}

void named_batches_free(struct named_batches *named_batch)
{
    if (!named_batch)
        return;
    tdestroy(named_batch->by_name, keep_file);
    tdestroy(named_batch->by_number, free_file);
    free(named_batch);
}

struct named_batch_file *named_batch_file_by_number(struct named_batches *named_batch,
                                                    uint64_t number)
{
    struct named_batch_file key = {.number = number};
    struct named_batch_file **found = tfind(&key, &named_batch->by_number, compare_numbers);
    return found ? *found : NULL;
}

static struct named_batch_file *file_by_name(struct named_batches *named_batch, uid_t uid,
                                             const char *name, const char *suffix)
{
    struct named_batch_file key = {.uid = uid};
    if ((size_t)snprintf(key.name, sizeof(key.name), "%s%s", name, suffix) >= sizeof(key.name))
        return NULL;
    struct named_batch_file **found = tfind(&key, &named_batch->by_name, compare_names);
    return found ? *found : NULL;
}

void named_batch_sweep(struct named_batches *named_batch)
{
    int64_t now = clock_ms();
    for (struct named_batch_file *file = LIST_FIRST(&named_batch->nameless), *next; file;
         file = next) {
        next = LIST_NEXT(file, nameless_link);
        if (file->open_count == 0 && now >= file->keep_until_ms) {
            LIST_REMOVE(file, nameless_link);
            tdelete(file, &named_batch->by_number, compare_numbers);
            free_file(file);
        }
    }
}

static void take_name(struct named_batches *named_batch, struct named_batch_file *file)
{
    if (!file)
        return;
    tdelete(file, &named_batch->by_name, compare_names);
    file->has_name = false;
    LIST_INSERT_HEAD(&named_batch->nameless, file, nameless_link);
}

/* The file must have no name, and the name must be free and short enough. */
static int give_name(struct named_batches *named_batch, struct named_batch_file *file,
                     const char *name, const char *suffix)
{
    if (!file)
        return 0;
    stpcpy(stpcpy(file->name, name), suffix);
    if (!tsearch(file, &named_batch->by_name, compare_names))
        return -ENOMEM;
    file->has_name = true;
    LIST_REMOVE(file, nameless_link);
    return 0;
}

static struct named_batch_file *create_file(struct named_batches *named_batch, uid_t uid)
{
    AUTO(free) struct named_batch_file *file = malloc(sizeof(*file));
    if (!file)
        return NULL;
    *file = (struct named_batch_file){.number = ++named_batch->last_number, .uid = uid};
    clock_gettime(CLOCK_REALTIME, &file->mtime);
    if (!tsearch(file, &named_batch->by_number, compare_numbers))
        return NULL;
    LIST_INSERT_HEAD(&named_batch->nameless, file, nameless_link);
    return TAKE(file);
}

int named_batch_set_archive(struct named_batches *named_batch,
                            const struct named_batch_file *manifest, struct plan *plan)
{
    take_name(named_batch,
              file_by_name(named_batch, manifest->uid, manifest->name, NAMED_BATCH_ARCHIVE_SUFFIX));
    named_batch_sweep(named_batch);
    if (!plan)
        return 0;
    struct named_batch_file *archive = create_file(named_batch, manifest->uid);
    if (!archive)
        return -ENOMEM;
    archive->plan = plan_ref(plan);
    return give_name(named_batch, archive, manifest->name, NAMED_BATCH_ARCHIVE_SUFFIX);
}

static uint64_t hand_out(struct named_batch_file *file)
{
    file->keep_until_ms = clock_ms() + KEEP_AFTER_LOOKUP_MS;
    return file->number;
}

int named_batch_find(struct named_batches *named_batch, uid_t uid, const char *name,
                     uint64_t *number)
{
    LOCKED(&named_batch->mutex);
    named_batch_sweep(named_batch);
    struct named_batch_file *file = file_by_name(named_batch, uid, name, "");
    if (!file)
        return -ENOENT;
    *number = hand_out(file);
    return 0;
}

int named_batch_find_plan(struct named_batches *named_batch, uid_t uid, const char *name,
                          struct plan **plan, uint64_t *number)
{
    LOCKED(&named_batch->mutex);
    const struct named_batch_file *archive =
        file_by_name(named_batch, uid, name, NAMED_BATCH_ARCHIVE_SUFFIX);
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
    const struct named_batch_file *file = *(struct named_batch_file *const *)node;
    struct lister *lister = context;
    if ((order != postorder && order != leaf) || file->uid != lister->uid)
        return;
    size_t name_size = strlen(file->name) + 1;
    size_t size = round_up(sizeof(struct named_batch_item) + name_size, sizeof(uint64_t));
    struct named_batch_item *item = buffer_extend(lister->items, size);
    if (!item) {
        lister->result = -ENOMEM;
        return;
    }
    *item = (struct named_batch_item){.number = file->number, .record_size = size};
    memcpy(item->name, file->name, name_size);
}

int named_batch_list(struct named_batches *named_batch, uid_t uid, struct buffer *items)
{
    LOCKED(&named_batch->mutex);
    struct lister lister = {.uid = uid, .items = items};
    twalk_r(named_batch->by_name, list_file, &lister);
    return lister.result;
}

int named_batch_status(struct named_batches *named_batch, uint64_t number,
                       struct named_batch_status *status)
{
    LOCKED(&named_batch->mutex);
    const struct named_batch_file *file = named_batch_file_by_number(named_batch, number);
    if (!file)
        return -ESTALE;
    *status = (struct named_batch_status){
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
    size_t suffix_size = strlen(NAMED_BATCH_ARCHIVE_SUFFIX);
    if (size + suffix_size > NAME_MAX)
        return -ENAMETOOLONG;
    return size >= suffix_size && strcmp(name + size - suffix_size, NAMED_BATCH_ARCHIVE_SUFFIX) == 0
               ? -EINVAL
               : 0;
}

int named_batch_add(struct named_batches *named_batch, const struct request_ctx *ctx,
                    const char *name, uint64_t *number)
{
    TRY(check_manifest_name(name));
    LOCKED(&named_batch->mutex);
    struct named_batch_file *file = file_by_name(named_batch, ctx->uid, name, "");
    if (!file) {
        file = create_file(named_batch, ctx->uid);
        if (!file || !(file->draft = draft_text_create(ctx->account)))
            return -ENOMEM;
        TRY(error_log_take(ctx, RESOURCE_NAMES, 1));
        file->account = ctx->account;
        TRY(give_name(named_batch, file, name, ""));
    }
    *number = hand_out(file);
    return 0;
}

struct pair {
    struct named_batch_file *manifest;
    struct named_batch_file *archive;
};

static int take_names(struct named_batches *named_batch, uid_t uid, const char *name,
                      struct pair *pair)
{
    pair->manifest = file_by_name(named_batch, uid, name, "");
    pair->archive = file_by_name(named_batch, uid, name, NAMED_BATCH_ARCHIVE_SUFFIX);
    if (!pair->manifest)
        return -ENOENT;
    if (pair->manifest->plan)
        return -EPERM;
    take_name(named_batch, pair->manifest);
    take_name(named_batch, pair->archive);
    return 0;
}

int named_batch_remove(struct named_batches *named_batch, uid_t uid, const char *name)
{
    LOCKED(&named_batch->mutex);
    struct pair removed;
    TRY(take_names(named_batch, uid, name, &removed));
    removed.manifest->keep_until_ms = 0;
    if (removed.archive)
        removed.archive->keep_until_ms = 0;
    named_batch_sweep(named_batch);
    return 0;
}

int named_batch_rename(struct named_batches *named_batch, uid_t uid, const char *name,
                       const char *new_name, bool may_replace)
{
    TRY(check_manifest_name(new_name));
    LOCKED(&named_batch->mutex);
    if (!may_replace && file_by_name(named_batch, uid, new_name, ""))
        return -EEXIST;
    struct pair moved;
    struct pair replaced;
    TRY(take_names(named_batch, uid, name, &moved));
    take_names(named_batch, uid, new_name, &replaced);
    TRY(give_name(named_batch, moved.manifest, new_name, ""));
    TRY(give_name(named_batch, moved.archive, new_name, NAMED_BATCH_ARCHIVE_SUFFIX));
    named_batch_sweep(named_batch);
    return 0;
}
