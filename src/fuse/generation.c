#include "fuse/generation.h"

#include "base/lock.h"
#include "base/number.h"

#define MOST_MISSING_BYTES (16 * MIB)

static void free_generation(struct generation *generation)
{
    for (size_t i = 0; i < COUNT_OF(generation->file_lists); i++)
        file_list_free(generation->file_lists[i]);
    bitset_release(&generation->preloaded);
    bitset_release(&generation->named);
    buffer_release(&generation->missing);
    readahead_free(generation->readahead);
    dataset_unref(generation->dataset);
    free(generation);
}
DEFINE_CLEANUP(struct generation, free_generation)

void generations_start(struct generations *generations)
{
    *generations = (struct generations){0};
    pthread_mutex_init(&generations->mutex, NULL);
}

void generations_end(struct generations *generations)
{
    for (struct generation *generation = LIST_FIRST(&generations->all), *next; generation;
         generation = next) {
        next = LIST_NEXT(generation, link);
        free_generation(generation);
    }
}

static struct generation *make_current(struct generations *generations, struct generation *next)
{
    LOCKED(&generations->mutex);
    next->serial = generations->next_serial++ % (1U << GENERATION_SERIAL_BITS);
    LIST_INSERT_HEAD(&generations->all, next, link);
    struct generation *previous = generations->current;
    generations->current = next;
    if (previous)
        previous->is_old = previous->was_used = true;
    return previous;
}

int generations_advance(struct generations *generations, struct dataset *dataset)
{
    AUTO(free_generation) struct generation *next = malloc(sizeof(*next));
    if (!next)
        return -ENOMEM;
    *next =
        (struct generation){.owner = generations, .dataset = dataset_ref(dataset), .references = 1};
    pthread_mutex_init(&next->file_lists_mutex, NULL);
    pthread_mutex_init(&next->missing_mutex, NULL);
    TRY(readahead_create(dataset, &next->readahead));
    TRY(bitset_start(&next->preloaded, index_node_count(dataset->index)));
    TRY(bitset_start(&next->named, index_node_count(dataset->index)));

    struct generation *previous = make_current(generations, TAKE(next));
    if (previous)
        generation_unref(previous);
    return 0;
}

struct generation *generations_current(struct generations *generations)
{
    LOCKED(&generations->mutex);
    return generation_ref(generations->current);
}

struct generation *generations_find(struct generations *generations, uint32_t serial)
{
    LOCKED(&generations->mutex);
    struct generation *generation = LIST_FIRST(&generations->all);
    while (generation && generation->serial != serial)
        generation = LIST_NEXT(generation, link);
    return generation ? generation_ref(generation) : NULL;
}

struct generation *generation_next_older(struct generation *generation)
{
    AUTO(generation_unref) struct generation *newer = generation;
    LOCKED(&newer->owner->mutex);
    struct generation *older = LIST_NEXT(newer, link);
    return older ? generation_ref(older) : NULL;
}

void generation_add_missing(struct generation *generation, struct slice path)
{
    if (!generation->is_old)
        return;
    LOCKED(&generation->missing_mutex);
    struct buffer *missing = &generation->missing;
    char *added = missing->size < MOST_MISSING_BYTES ? buffer_extend(missing, 1 + path.size) : NULL;
    if (added) {
        added[0] = '\0';
        memcpy(added + 1, path.data, path.size);
    }
}

bool generation_take_missing(struct generation *generation, struct path *path)
{
    LOCKED(&generation->missing_mutex);
    struct buffer *missing = &generation->missing;
    if (missing->size == 0)
        return false;
    size_t start = (size_t)((char *)memrchr(missing->data, '\0', missing->size) - missing->data);
    path_set(path, slice_after(buffer_slice(missing), start + 1));
    missing->size = start;
    return true;
}

struct generation *generation_ref(struct generation *generation)
{
    generation->references++;
    return generation;
}

/* The count reaches 0 only under the mutex, so generations_find never returns one that is being
 * freed. */
static bool drop_to_zero(struct generation *generation, uint64_t count)
{
    LOCKED(&generation->owner->mutex);
    if (atomic_fetch_sub(&generation->references, count) > count)
        return false;
    LIST_REMOVE(generation, link);
    return true;
}

void generation_drop(struct generation *generation, uint64_t count)
{
    if (drop_to_zero(generation, count))
        free_generation(generation);
}
