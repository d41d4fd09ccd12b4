#include "batch/prefetch_list.h"

#include "base/number.h"
#include "batch/resolve.h"
#include "dataset/readv.h"

#define GROUP_BYTES (16 * MIB)
#define LARGEST_PIECE (4 * MIB)

enum {
    GROUP_PIECES = 1024
};

/* Bytes [start, stop) of each of the nodes [first, end). */
struct wish {
    uint32_t first;
    uint32_t end;
    uint64_t start;
    uint64_t stop;
};

struct cursor {
    size_t wish;
    uint32_t nodes_done;
    uint64_t bytes_done;
};

struct prefetch_list {
    struct dataset *dataset;
    struct cred *cred;
    struct charge charge;
    bool continues;
    struct cursor next;
    size_t count;
    struct wish wishes[];
};

static int create(struct dataset *dataset, size_t capacity, const struct request_ctx *ctx,
                  struct prefetch_list **list)
{
    size_t size = sizeof(**list) + capacity * sizeof(struct wish);
    *list = malloc(size);
    if (!*list)
        return -ENOMEM;
    **list = (struct prefetch_list){
        .dataset = dataset_ref(dataset),
        .cred = cred_ref(ctx->cred),
        .charge.account = ctx->account,
    };
    return charge_set(&(*list)->charge, size);
}

void prefetch_list_free(struct prefetch_list *list)
{
    if (!list)
        return;
    charge_set(&list->charge, 0);
    cred_unref(list->cred);
    dataset_unref(list->dataset);
    free(list);
}

static void add_part(struct prefetch_list *list, const struct index_node *file, uint64_t start,
                     int64_t length)
{
    list->wishes[list->count++] =
        (struct wish){file->inode, file->inode + 1, start, start + (uint64_t)length};
}

static int add_entry(struct prefetch_list *list, const struct manifest *manifest,
                     const struct manifest_entry *wanted, struct error *error)
{
    const struct index *index = list->dataset->index;
    const struct index_node *node = NULL;
    struct path name;
    int result = resolve_entry(list->dataset, list->cred, manifest, wanted, &name, &node, error);
    if (result == -EISDIR && wanted->start == 0 && wanted->length == MANIFEST_TO_END) {
        uint32_t number = index_find(index, index_path(index, node));
        list->wishes[list->count++] = (struct wish){number, node->end, 0, UINT64_MAX};
        return 0;
    }
    TRY(result);
    int64_t length;
    TRY(resolve_length(wanted, node, &length, error));
    add_part(list, node, (uint64_t)wanted->start, length);
    return 0;
}

int prefetch_list_from_manifest(struct dataset *dataset, const struct manifest *manifest,
                                const struct request_ctx *ctx, struct prefetch_list **list,
                                struct error *error)
{
    AUTO(prefetch_list_free) struct prefetch_list *made = NULL;
    int result = create(dataset, manifest_count(manifest), ctx, &made);
    if (result < 0)
        return account_refuse(ctx->account, RESOURCE_MEMORY, result, error);
    made->continues = manifest->continue_on_error;
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct manifest_entry *wanted = manifest_entry(manifest, i);
        result = add_entry(made, manifest, wanted, error);
        if (result < 0)
            TRY(resolve_skip_entry(manifest, wanted, result, ctx, error));
    }
    *list = TAKE(made);
    return 0;
}

size_t prefetch_list_count(const struct prefetch_list *list)
{
    return list->count;
}

bool prefetch_list_is_done(const struct prefetch_list *list)
{
    return list->next.wish == list->count;
}

static void pass_node(const struct prefetch_list *list, struct cursor *cursor, uint32_t next)
{
    const struct wish *wish = &list->wishes[cursor->wish];
    cursor->bytes_done = 0;
    cursor->nodes_done = next - wish->first;
    if (next == wish->end)
        *cursor = (struct cursor){.wish = cursor->wish + 1};
}

/* Moves `cursor` past the group. When it is `wary`, objects that have changed are left out. */
static int fetch_group(const struct prefetch_list *list, bool wary, struct cursor *cursor,
                       struct error *error)
{
    struct readv readv;
    readv_start(&readv, list->dataset, error);
    readv.list.action = RANGES_PREFETCH;
    uint64_t bytes = 0;
    while (cursor->wish < list->count && bytes < GROUP_BYTES && readv.list.count < GROUP_PIECES) {
        const struct wish *wish = &list->wishes[cursor->wish];
        uint32_t number = wish->first + cursor->nodes_done;
        uint32_t next;
        bool may_read = perm_walk(list->cred, list->dataset, number, &next);
        const struct index_node *file = index_node(list->dataset->index, number);
        struct read_hint read_hint = {.start = wish->start, .end = MIN(wish->stop, file->size)};
        uint64_t offset = read_hint.start + cursor->bytes_done;
        if (!may_read || !S_ISREG(file->mode) || offset >= read_hint.end ||
            (wary && dataset_check(list->dataset, file->object, error) == -ESTALE)) {
            pass_node(list, cursor, next);
            continue;
        }
        size_t size = MIN(read_hint.end - offset, LARGEST_PIECE);
        bytes += size;
        cursor->bytes_done += size;
        if (offset + size == read_hint.end)
            pass_node(list, cursor, next);
        TRY(readv_add_part(&readv, file, read_hint, offset, size, NULL));
    }
    return readv_flush(&readv);
}

static bool is_lost_for_good(int result)
{
    return result == -ESTALE || result == -EBADMSG;
}

int prefetch_list_fetch_next(struct prefetch_list *list, struct error *error)
{
    struct cursor cursor = list->next;
    int result = fetch_group(list, false, &cursor, error);
    if (is_lost_for_good(result)) {
        struct error later;
        cursor = list->next;
        int second = fetch_group(list, true, &cursor, &later);
        if (second < 0 && !is_lost_for_good(second))
            return error_set(error, second, "%s", later.message);
    } else if (result < 0) {
        return result;
    }
    list->next = cursor;
    return list->continues ? 0 : result;
}
