/* Ranges of plain files pass straight through. A range of a compressed object is served in the
 * first of three ways that applies:
 *
 *   1. A zip member that is small, or wanted whole, is decompressed for each read. Part of a large
 *      one that is only stored is read where it lies.
 *   2. Anything else is decompressed once into the cache, and read from there.
 *   3. What the cache cannot hold is streamed. A few decompressors stay where they stopped, so that
 *      reading forward never starts again. */
#include "decompress/decompress_reader.h"

#include "base/bitset.h"
#include "base/lock.h"
#include "base/number.h"
#include "decompress/decompressor.h"

#define SMALL_MEMBER (256 * KIB)

enum {
    DECODER_POOL_SLOTS = 8
};

/* A few decompressors, kept where they stopped. */
struct decoder_pool {
    pthread_mutex_t mutex;
    struct decompressor *idle[DECODER_POOL_SLOTS];
    size_t next_evicted;
};

struct decompress_reader {
    struct reader base;
    const struct index *index;
    struct reader *files;
    struct decompressed_cache *cache;
    struct object_catalog catalog;
    struct bitset damaged; /* by object */
    struct decoder_pool decoder_pool;
};

struct decompress_ticket {
    struct read_ticket base;
    struct read_ticket *plain;
    struct read_range *compressed;
    size_t compressed_count;
    struct read_range ranges[]; /* the plain ones, and then as much room for the compressed */
};

/* Frees those of the object, or with INDEX_NONE all of them. */
static void decoder_pool_drop(struct decoder_pool *pool, uint32_t object)
{
    LOCKED(&pool->mutex);
    for (size_t i = 0; i < DECODER_POOL_SLOTS; i++) {
        struct decompressor **idle = &pool->idle[i];
        if (*idle && (object == INDEX_NONE || decompressor_can_reach(*idle, object, UINT64_MAX)))
            decompressor_free(TAKE(*idle));
    }
}

/* One that reaches `offset` of the object by going forward, or NULL. */
static struct decompressor *decoder_pool_take(struct decoder_pool *pool, uint32_t object,
                                              uint64_t offset)
{
    LOCKED(&pool->mutex);
    for (size_t i = 0; i < DECODER_POOL_SLOTS; i++) {
        if (pool->idle[i] && decompressor_can_reach(pool->idle[i], object, offset))
            return TAKE(pool->idle[i]);
    }
    return NULL;
}

/* Takes the decompressor, and frees another if there is no room. */
static void decoder_pool_put(struct decoder_pool *pool, struct decompressor *decompressor)
{
    LOCKED(&pool->mutex);
    size_t slot = 0;
    while (slot < DECODER_POOL_SLOTS && pool->idle[slot])
        slot++;
    if (slot == DECODER_POOL_SLOTS)
        slot = pool->next_evicted++ % DECODER_POOL_SLOTS;
    decompressor_free(pool->idle[slot]);
    pool->idle[slot] = decompressor;
}

static int read_streaming(struct decompress_reader *reader, const struct read_range *range,
                          struct error *error)
{
    AUTO(decompressor_free)
    struct decompressor *decompressor =
        decoder_pool_take(&reader->decoder_pool, range->object, range->offset);
    if (!decompressor)
        TRY(decompressor_create(reader->index, range->object, reader->files, &decompressor, error));
    int result =
        decompressor_read(decompressor, range->destination, range->size, range->offset, error);
    /* One that has met bad data fails later ranges at once. */
    if (result == 0 || result == -EBADMSG)
        decoder_pool_put(&reader->decoder_pool, TAKE(decompressor));
    return result;
}

static int read_whole_member(struct decompress_reader *reader, const struct read_range *range,
                             struct error *error)
{
    AUTO(decompressor_free) struct decompressor *decompressor = NULL;
    TRY(decompressor_create(reader->index, range->object, reader->files, &decompressor, error));
    TRY(decompressor_read(decompressor, range->destination, range->size, range->offset, error));
    return decompressor_finish(decompressor, error);
}

/* Turns a range of a member that is only stored into the range of its container. */
static int find_in_place(struct decompress_reader *reader, struct read_range *range,
                         struct error *error)
{
    uint64_t start;
    TRY(decompressor_find_data(reader->index, range->object, reader->files, &start, error));
    range->object = index_container(reader->index, range->object);
    range->offset += start;
    return 0;
}

static int read_in_place(struct decompress_reader *reader, const struct read_range *range,
                         struct error *error)
{
    struct read_range moved = *range;
    TRY(find_in_place(reader, &moved, error));
    return reader_read(reader->files, &moved, 1, error);
}

/* The same in every version that has the object, so a refresh keeps what is decompressed. */
static struct decompressed_object decompressed_object_of(const struct decompress_reader *reader,
                                                         uint32_t number)
{
    const struct index_object *object = index_object(reader->index, number);
    struct object container =
        reader->catalog.find(reader->catalog.context, object->compressed.container);
    const struct wide_hash facts[] = {object_key(&container, container.stamp),
                                      {container.fingerprint, object->compressed.offset}};
    return (struct decompressed_object){hash_wide(facts, sizeof(facts)), object->size,
                                        reader->index, reader->files};
}

/* Returns 1 if the cache gave the ranges, which are all of one object. */
static int read_cached(struct decompress_reader *reader, const struct read_range *ranges,
                       size_t count, struct error *error)
{
    struct decompressed_object object = decompressed_object_of(reader, ranges[0].object);
    return decompressed_cache_read(reader->cache, &object, ranges, count, error);
}

static bool is_read_whole(const struct index_object *object, const struct read_range *range)
{
    return object->flags & INDEX_OBJECT_MEMBER &&
           (object->size <= SMALL_MEMBER || object->size == range->size);
}

static int read_one_object(struct decompress_reader *reader, const struct read_range *ranges,
                           size_t count, struct error *error)
{
    const struct index_object *object = index_object(reader->index, ranges[0].object);
    if (reader->cache && object->codec != CODEC_STORED &&
        !is_read_whole(object, &ranges[count - 1])) {
        int result = read_cached(reader, ranges, count, error);
        if (result != 0)
            return MIN(result, 0);
    }
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        if (is_read_whole(object, range))
            TRY(read_whole_member(reader, range, error));
        else
            TRY(object->codec == CODEC_STORED ? read_in_place(reader, range, error)
                                              : read_streaming(reader, range, error));
    }
    return 0;
}

static int evict_compressed(struct decompress_reader *reader, uint32_t object, struct error *error)
{
    decoder_pool_drop(&reader->decoder_pool, object);
    TRY(decompressor_evict(reader->index, object, reader->files, error));
    struct decompressed_object cached = decompressed_object_of(reader, object);
    if (reader->cache)
        decompressed_cache_evict(reader->cache, &cached);
    return 0;
}

/* The damage may be in a cached copy, or in one answer of a store. */
static int read_or_refetch(struct decompress_reader *reader, const struct read_range *ranges,
                           size_t count, struct error *error)
{
    uint32_t object = ranges[0].object;
    int result = read_one_object(reader, ranges, count, error);
    if (result == -EBADMSG && !reader_is_local(reader->files) &&
        !bitset_has(&reader->damaged, object)) {
        TRY(evict_compressed(reader, object, error));
        result = read_one_object(reader, ranges, count, error);
    }
    if (result == -EBADMSG)
        bitset_add(&reader->damaged, object);
    return result;
}

static int compare_ranges(const void *left, const void *right)
{
    const struct read_range *a = left;
    const struct read_range *b = right;
    return a->object != b->object ? COMPARE(a->object, b->object) : COMPARE(a->offset, b->offset);
}

static int read_all_compressed(struct decompress_reader *reader, struct read_range *ranges,
                               size_t count, struct error *error)
{
    qsort(ranges, count, sizeof(*ranges), compare_ranges);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && ranges[end].object == ranges[first].object)
            end++;
        TRY(read_or_refetch(reader, ranges + first, end - first, error));
    }
    return 0;
}

/* Members are decompressed one at a time, so unless they are in memory they are first all asked
 * for. */
static int decompress_submit(struct reader *base, const struct read_range *ranges, size_t count,
                             struct read_ticket **ticket, struct error *error)
{
    struct decompress_reader *reader = (struct decompress_reader *)base;
    AUTO(free)
    struct decompress_ticket *created = malloc(sizeof(*created) + 2 * count * sizeof(*ranges));
    if (!created)
        return error_no_memory(error);
    struct read_range *plain = created->ranges;
    struct read_range *compressed = plain + count;
    size_t plain_count = 0;
    size_t compressed_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (index_object(reader->index, ranges[i].object)->codec == CODEC_NONE)
            plain[plain_count++] = ranges[i];
        else if (ranges[i].destination)
            compressed[compressed_count++] = ranges[i];
    }
    bool asks_first = !reader_is_local(base) || reader->files->operations->is_cold(reader->files);
    for (size_t i = 0; i < count && asks_first; i++) {
        const struct index_object *object = index_object(reader->index, ranges[i].object);
        if (is_read_whole(object, &ranges[i]) && object->compressed.size > 0)
            plain[plain_count++] = decompressor_member_range(reader->index, ranges[i].object);
    }
    created->base.reader = base;
    created->compressed = compressed;
    created->compressed_count = compressed_count;
    TRY(reader_submit(reader->files, plain, plain_count, &created->plain, error));
    *ticket = &TAKE(created)->base;
    return 0;
}

static int decompress_wait(struct read_ticket *base, struct error *error)
{
    AUTO(free) struct decompress_ticket *ticket = (struct decompress_ticket *)base;
    TRY(read_ticket_wait(ticket->plain, error));
    return read_all_compressed((struct decompress_reader *)base->reader, ticket->compressed,
                               ticket->compressed_count, error);
}

static void decompress_cancel(struct read_ticket *ticket)
{
    read_ticket_cancel(((struct decompress_ticket *)ticket)->plain);
    free(ticket);
}

static int decompress_check(struct reader *base, uint32_t object, struct error *error)
{
    struct decompress_reader *reader = (struct decompress_reader *)base;
    TRY(reader->files->operations->check(reader->files, index_container(reader->index, object),
                                         error));
    if (!bitset_has(&reader->damaged, object))
        return 0;
    return error_set(error, -EBADMSG, "%s: its compressed data was found damaged",
                     index_object_path(reader->index, object));
}

static int prefetch_compressed(struct decompress_reader *reader, const struct read_range *range,
                               struct buffer *plain, struct error *error)
{
    const struct index_object *object = index_object(reader->index, range->object);
    struct read_range wanted = *range;
    if (is_read_whole(object, range)) {
        wanted = decompressor_member_range(reader->index, range->object);
    } else if (object->codec == CODEC_STORED) {
        TRY(find_in_place(reader, &wanted, error));
    } else if (object->codec != CODEC_NONE) {
        char byte;
        wanted = (struct read_range){
            .object = range->object, .size = 1, .offset = range->offset, .destination = &byte};
        int result = reader->cache ? read_cached(reader, &wanted, 1, error) : 0;
        return MIN(result, 0);
    }
    return wanted.size > 0 && buffer_append(plain, &wanted, sizeof(wanted)) < 0
               ? error_no_memory(error)
               : 0;
}

static int decompress_prefetch(struct reader *base, const struct read_range *ranges, size_t count,
                               struct error *error)
{
    struct decompress_reader *reader = (struct decompress_reader *)base;
    AUTO(buffer_release) struct buffer plain = {0};
    for (size_t i = 0; i < count; i++)
        TRY(prefetch_compressed(reader, &ranges[i], &plain, error));
    return reader->files->operations->prefetch(reader->files, (const struct read_range *)plain.data,
                                               plain.size / sizeof(*ranges), error);
}

/* A compressed shard can only be expanded whole, which its first read does. */
static int decompress_hold(struct reader *base, const struct read_range *ranges, size_t count,
                           int64_t deadline_ms, struct hold **hold)
{
    struct decompress_reader *reader = (struct decompress_reader *)base;
    AUTO(buffer_release) struct buffer plain = {0};
    struct error ignored;
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        const struct index_object *object = index_object(reader->index, range->object);
        if (object->codec == CODEC_NONE || is_read_whole(object, range))
            TRY(prefetch_compressed(reader, range, &plain, &ignored));
    }
    return reader_hold(reader->files, (const struct read_range *)plain.data,
                       plain.size / sizeof(*ranges), deadline_ms, hold);
}

static int decompress_evict(struct reader *base, const struct read_range *ranges, size_t count,
                            struct error *error)
{
    struct decompress_reader *reader = (struct decompress_reader *)base;
    for (size_t i = 0; i < count; i++) {
        struct read_range range = ranges[i];
        enum codec codec = index_object(reader->index, range.object)->codec;
        if (codec != CODEC_NONE && (i == 0 || ranges[i - 1].object != range.object))
            TRY(evict_compressed(reader, range.object, error));
        if (codec == CODEC_STORED)
            TRY(find_in_place(reader, &range, error));
        if (codec == CODEC_NONE || codec == CODEC_STORED)
            TRY(reader_evict(reader->files, &range, 1, error));
    }
    return 0;
}

static bool decompress_locate(struct reader *base, const struct read_range *range,
                              struct place *place)
{
    struct decompress_reader *reader = (struct decompress_reader *)base;
    return index_object(reader->index, range->object)->codec == CODEC_NONE &&
           reader->files->operations->locate(reader->files, range, place);
}

static bool decompress_is_cold(struct reader *base)
{
    struct reader *files = ((struct decompress_reader *)base)->files;
    return files->operations->is_cold(files);
}

static uint64_t decompress_room_ahead(struct reader *base)
{
    return reader_room_ahead(((struct decompress_reader *)base)->files);
}

static void decompress_forget(struct reader *base)
{
    struct decompress_reader *reader = (struct decompress_reader *)base;
    reader->files->operations->forget(reader->files);
    decoder_pool_drop(&reader->decoder_pool, INDEX_NONE);
    bitset_clear(&reader->damaged, index_object_count(reader->index));
}

static void decompress_retire(struct reader *base)
{
    struct reader *files = ((struct decompress_reader *)base)->files;
    files->operations->retire(files);
}

static void decompress_free(struct reader *base)
{
    struct decompress_reader *reader = (struct decompress_reader *)base;
    decoder_pool_drop(&reader->decoder_pool, INDEX_NONE);
    bitset_release(&reader->damaged);
    reader->files->operations->free(reader->files);
    free(reader);
}

int decompress_reader_create(const struct index *index, struct object_catalog catalog,
                             struct reader *files, struct decompressed_cache *cache,
                             struct reader **reader)
{
    static const struct reader_operations operations = {
        .check = decompress_check,
        .submit = decompress_submit,
        .wait = decompress_wait,
        .cancel = decompress_cancel,
        .prefetch = decompress_prefetch,
        .hold = decompress_hold,
        .evict = decompress_evict,
        .locate = decompress_locate,
        .is_cold = decompress_is_cold,
        .room_ahead = decompress_room_ahead,
        .forget = decompress_forget,
        .retire = decompress_retire,
        .free = decompress_free,
    };
    AUTO(free) struct decompress_reader *created = calloc(1, sizeof(*created));
    if (!created || bitset_start(&created->damaged, index_object_count(index)) < 0) {
        files->operations->free(files);
        return -ENOMEM;
    }
    created->base.operations = &operations;
    created->base.readahead_factor = files->readahead_factor;
    created->base.is_local = files->is_local;
    created->index = index;
    created->files = files;
    created->cache = cache;
    created->catalog = catalog;
    pthread_mutex_init(&created->decoder_pool.mutex, NULL);
    *reader = &TAKE(created)->base;
    return 0;
}
