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

struct wishlist {
    struct dataset *dataset;
    struct rights *rights;
    struct charge charge;
    bool continues;
    struct cursor next;
    size_t count;
    struct wish wishes[];
};

static int create(struct dataset *dataset, size_t capacity, const struct asker *asker,
                  struct wishlist **list)
{
    size_t size = sizeof(**list) + capacity * sizeof(struct wish);
    *list = malloc(size);
    if (!*list)
        return -ENOMEM;
    **list = (struct wishlist){
        .dataset = dataset_ref(dataset),
        .rights = rights_ref(asker->rights),
        .charge.account = asker->account,
    };
    return charge_set(&(*list)->charge, size);
}

void wishlist_free(struct wishlist *list)
{
    if (!list)
        return;
    charge_set(&list->charge, 0);
    rights_unref(list->rights);
    dataset_unref(list->dataset);
    free(list);
}

static void add_part(struct wishlist *list, const struct index_node *file, uint64_t start,
                     int64_t length)
{
    list->wishes[list->count++] =
        (struct wish){file->inode, file->inode + 1, start, start + (uint64_t)length};
}

static int add_entry(struct wishlist *list, const struct manifest *manifest,
                     const struct manifest_entry *wanted, struct error *error)
{
    const struct index *index = list->dataset->index;
    const struct index_node *node = NULL;
    struct path name;
    int result = resolve_entry(list->dataset, list->rights, manifest, wanted, &name, &node, error);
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

int wishlist_from_manifest(struct dataset *dataset, const struct manifest *manifest,
                           const struct asker *asker, struct wishlist **list, struct error *error)
{
    AUTO(wishlist_free) struct wishlist *made = NULL;
    int result = create(dataset, manifest_count(manifest), asker, &made);
    if (result < 0)
        return account_refuse(asker->account, RESOURCE_MEMORY, result, error);
    made->continues = manifest->continue_on_error;
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct manifest_entry *wanted = manifest_entry(manifest, i);
        result = add_entry(made, manifest, wanted, error);
        if (result < 0)
            TRY(resolve_pass_over(manifest, wanted, result, asker, error));
    }
    *list = TAKE(made);
    return 0;
}

size_t wishlist_count(const struct wishlist *list)
{
    return list->count;
}

bool wishlist_is_done(const struct wishlist *list)
{
    return list->next.wish == list->count;
}

static void pass_node(const struct wishlist *list, struct cursor *cursor, uint32_t next)
{
    const struct wish *wish = &list->wishes[cursor->wish];
    cursor->bytes_done = 0;
    cursor->nodes_done = next - wish->first;
    if (next == wish->end)
        *cursor = (struct cursor){.wish = cursor->wish + 1};
}

/* Moves `cursor` past the group. When it is `wary`, objects that have changed are left out. */
static int fetch_group(const struct wishlist *list, bool wary, struct cursor *cursor,
                       struct error *error)
{
    struct gather gather;
    gather_start(&gather, list->dataset, error);
    gather.list.action = RANGES_PREFETCH;
    uint64_t bytes = 0;
    while (cursor->wish < list->count && bytes < GROUP_BYTES && gather.list.count < GROUP_PIECES) {
        const struct wish *wish = &list->wishes[cursor->wish];
        uint32_t number = wish->first + cursor->nodes_done;
        uint32_t next;
        bool may_read = rights_walk(list->rights, list->dataset, number, &next);
        const struct index_node *file = index_node(list->dataset->index, number);
        struct intent intent = {.start = wish->start, .end = MIN(wish->stop, file->size)};
        uint64_t offset = intent.start + cursor->bytes_done;
        if (!may_read || !S_ISREG(file->mode) || offset >= intent.end ||
            (wary && dataset_check(list->dataset, file->object, error) == -ESTALE)) {
            pass_node(list, cursor, next);
            continue;
        }
        size_t size = MIN(intent.end - offset, LARGEST_PIECE);
        bytes += size;
        cursor->bytes_done += size;
        if (offset + size == intent.end)
            pass_node(list, cursor, next);
        TRY(gather_add_part(&gather, file, intent, offset, size, NULL));
    }
    return gather_flush(&gather);
}

static bool is_lost_for_good(int result)
{
    return result == -ESTALE || result == -EBADMSG;
}

int wishlist_fetch_next(struct wishlist *list, struct error *error)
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
