/* Ranges of plain files pass straight through. A range of a packed object is served in the first of
 * three ways that applies:
 *
 *   1. A zip member that is small, or wanted whole, is expanded on the spot. Part of a large
 *      one that is only stored is read where it lies.
 *   2. Anything else is expanded once into the cache, and read from there.
 *   3. What the cache cannot hold is streamed. A few unpackers stay where they stopped, so that
 *      reading forward never starts again. */
#include "decompress/decompress_reader.h"

#include "base/bitset.h"
#include "base/number.h"
#include "decompress/decoder_pool.h"

#define SMALL_MEMBER (256 * KIB)

struct unpacking_reader {
    struct reader base;
    const struct index *index;
    struct reader *files;
    struct expansions *expansions;
    struct object_catalog catalog;
    struct bitset damaged; /* by object */
    struct parking parking;
};

static int read_streaming(struct unpacking_reader *reader, const struct read_range *range,
                          struct error *error)
{
    AUTO(unpacker_free)
    struct unpacker *unpacker = parking_take(&reader->parking, range->object, range->offset);
    if (!unpacker)
        TRY(unpacker_create(reader->index, range->object, reader->files, &unpacker, error));
    int result = unpacker_read(unpacker, range->destination, range->size, range->offset, error);
    /* One that has met bad data fails later ranges at once. */
    if (result == 0 || result == -EBADMSG)
        parking_leave(&reader->parking, TAKE(unpacker));
    return result;
}

static int read_on_the_spot(struct unpacking_reader *reader, const struct read_range *range,
                            struct error *error)
{
    AUTO(unpacker_free) struct unpacker *unpacker = NULL;
    TRY(unpacker_create(reader->index, range->object, reader->files, &unpacker, error));
    TRY(unpacker_read(unpacker, range->destination, range->size, range->offset, error));
    return unpacker_finish(unpacker, error);
}

/* Turns a range of a member that is only stored into the range of its container. */
static int find_in_place(struct unpacking_reader *reader, struct read_range *range,
                         struct error *error)
{
    uint64_t start;
    TRY(unpacker_find_data(reader->index, range->object, reader->files, &start, error));
    range->object = index_container(reader->index, range->object);
    range->offset += start;
    return 0;
}

static int read_in_place(struct unpacking_reader *reader, const struct read_range *range,
                         struct error *error)
{
    struct read_range moved = *range;
    TRY(find_in_place(reader, &moved, error));
    return reader->files->operations->read(reader->files, &moved, 1, error);
}

/* The same in every version that has the object, so a refresh keeps what is expanded. */
static struct expansion expansion_of(const struct unpacking_reader *reader, uint32_t number)
{
    const struct index_object *object = index_object(reader->index, number);
    struct object container =
        reader->catalog.find(reader->catalog.context, object->packed.container);
    const struct wide_hash facts[] = {object_key(&container, container.stamp),
                                      {container.fingerprint, object->packed.offset}};
    return (struct expansion){hash_wide(facts, sizeof(facts)), object->size};
}

struct filling {
    struct unpacking_reader *reader;
    uint32_t object;
    struct unpacker *unpacker; /* made only if there is something to fill */
};

static int read_for_filling(void *context, char *data, size_t size, uint64_t offset,
                            struct error *error)
{
    struct filling *filling = context;
    const struct unpacking_reader *reader = filling->reader;
    if (!filling->unpacker)
        TRY(unpacker_create(reader->index, filling->object, reader->files, &filling->unpacker,
                            error));
    return unpacker_read(filling->unpacker, data, size, offset, error);
}

/* Returns 1 if the cache gave the ranges, which are all of one object. */
static int read_expanded(struct unpacking_reader *reader, const struct read_range *ranges,
                         size_t count, struct error *error)
{
    struct expansion expansion = expansion_of(reader, ranges[0].object);
    if (expansions_read(reader->expansions, expansion, ranges, count))
        return 1;
    struct filling filling = {reader, ranges[0].object, NULL};
    int result = expansions_fill(reader->expansions, expansion,
                                 (struct expansion_filler){read_for_filling, &filling}, error);
    unpacker_free(filling.unpacker);
    return result < 0 ? result : expansions_read(reader->expansions, expansion, ranges, count);
}

static bool is_read_on_the_spot(const struct index_object *object, const struct read_range *range)
{
    return object->flags & INDEX_OBJECT_MEMBER &&
           (object->size <= SMALL_MEMBER || object->size == range->size);
}

static int read_one_object(struct unpacking_reader *reader, const struct read_range *ranges,
                           size_t count, struct error *error)
{
    const struct index_object *object = index_object(reader->index, ranges[0].object);
    if (reader->expansions && object->codec != CODEC_STORED &&
        !is_read_on_the_spot(object, &ranges[count - 1])) {
        int result = read_expanded(reader, ranges, count, error);
        if (result != 0)
            return MIN(result, 0);
    }
    for (const struct read_range *range = ranges; range < ranges + count; range++) {
        if (is_read_on_the_spot(object, range))
            TRY(read_on_the_spot(reader, range, error));
        else
            TRY(object->codec == CODEC_STORED ? read_in_place(reader, range, error)
                                              : read_streaming(reader, range, error));
    }
    return 0;
}

static int evict_packed(struct unpacking_reader *reader, uint32_t object, struct error *error)
{
    parking_drop(&reader->parking, object);
    TRY(unpacker_evict(reader->index, object, reader->files, error));
    if (reader->expansions)
        expansions_evict(reader->expansions, expansion_of(reader, object));
    return 0;
}

/* The damage may be in a cached copy, or in one answer of a store. */
static int read_or_refetch(struct unpacking_reader *reader, const struct read_range *ranges,
                           size_t count, struct error *error)
{
    uint32_t object = ranges[0].object;
    int result = read_one_object(reader, ranges, count, error);
    if (result == -EBADMSG && !reader_is_local(reader->files) &&
        !bitset_has(&reader->damaged, object)) {
        TRY(evict_packed(reader, object, error));
        result = read_one_object(reader, ranges, count, error);
    }
    if (result == -EBADMSG)
        bitset_add(&reader->damaged, object);
    return result;
}

static int compare_places(const void *left, const void *right)
{
    const struct read_range *a = left;
    const struct read_range *b = right;
    return a->object != b->object ? COMPARE(a->object, b->object) : COMPARE(a->offset, b->offset);
}

static int read_all_packed(struct unpacking_reader *reader, struct read_range *ranges, size_t count,
                           struct error *error)
{
    qsort(ranges, count, sizeof(*ranges), compare_places);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && ranges[end].object == ranges[first].object)
            end++;
        TRY(read_or_refetch(reader, ranges + first, end - first, error));
    }
    return 0;
}

/* Members are expanded one at a time, so unless they are in memory they are first all asked for. */
static int unpacking_read(struct reader *base, const struct read_range *ranges, size_t count,
                          struct error *error)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    AUTO(free) struct read_range *plain = malloc(2 * count * sizeof(*plain));
    if (!plain)
        return error_no_memory(error);
    struct read_range *packed = plain + count;
    size_t plain_count = 0;
    size_t packed_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (index_object(reader->index, ranges[i].object)->codec == CODEC_NONE)
            plain[plain_count++] = ranges[i];
        else if (ranges[i].destination)
            packed[packed_count++] = ranges[i];
    }
    bool asks_first = !reader_is_local(base) || reader->files->operations->is_cold(reader->files);
    for (size_t i = 0; i < count && asks_first; i++) {
        const struct index_object *object = index_object(reader->index, ranges[i].object);
        if (is_read_on_the_spot(object, &ranges[i]) && object->packed.size > 0)
            plain[plain_count++] = unpacker_member_range(reader->index, ranges[i].object);
    }
    TRY(reader->files->operations->read(reader->files, plain, plain_count, error));
    return read_all_packed(reader, packed, packed_count, error);
}

static int unpacking_check(struct reader *base, uint32_t object, struct error *error)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    TRY(reader->files->operations->check(reader->files, index_container(reader->index, object),
                                         error));
    if (!bitset_has(&reader->damaged, object))
        return 0;
    return error_set(error, -EBADMSG, "%s: its compressed data was found damaged",
                     index_object_path(reader->index, object));
}

static int prefetch_packed(struct unpacking_reader *reader, const struct read_range *range,
                           struct buffer *plain, struct error *error)
{
    const struct index_object *object = index_object(reader->index, range->object);
    struct read_range wanted = *range;
    if (is_read_on_the_spot(object, range)) {
        wanted = unpacker_member_range(reader->index, range->object);
    } else if (object->codec == CODEC_STORED) {
        TRY(find_in_place(reader, &wanted, error));
    } else if (object->codec != CODEC_NONE) {
        char byte;
        wanted = (struct read_range){
            .object = range->object, .size = 1, .offset = range->offset, .destination = &byte};
        int result = reader->expansions ? read_expanded(reader, &wanted, 1, error) : 0;
        return MIN(result, 0);
    }
    return wanted.size > 0 && buffer_append(plain, &wanted, sizeof(wanted)) < 0
               ? error_no_memory(error)
               : 0;
}

static int unpacking_prefetch(struct reader *base, const struct read_range *ranges, size_t count,
                              struct error *error)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    AUTO(buffer_release) struct buffer plain = {0};
    for (size_t i = 0; i < count; i++)
        TRY(prefetch_packed(reader, &ranges[i], &plain, error));
    return reader->files->operations->prefetch(reader->files, (const struct read_range *)plain.data,
                                               plain.size / sizeof(*ranges), error);
}

static int unpacking_evict(struct reader *base, const struct read_range *ranges, size_t count,
                           struct error *error)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    for (size_t i = 0; i < count; i++) {
        struct read_range range = ranges[i];
        enum codec codec = index_object(reader->index, range.object)->codec;
        if (codec != CODEC_NONE && (i == 0 || ranges[i - 1].object != range.object))
            TRY(evict_packed(reader, range.object, error));
        if (codec == CODEC_STORED)
            TRY(find_in_place(reader, &range, error));
        if (codec == CODEC_NONE || codec == CODEC_STORED)
            TRY(reader_evict(reader->files, &range, 1, error));
    }
    return 0;
}

static bool unpacking_locate(struct reader *base, const struct read_range *range,
                             struct place *place)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    return index_object(reader->index, range->object)->codec == CODEC_NONE &&
           reader->files->operations->locate(reader->files, range, place);
}

static bool unpacking_is_cold(struct reader *base)
{
    struct reader *files = ((struct unpacking_reader *)base)->files;
    return files->operations->is_cold(files);
}

static void unpacking_forget(struct reader *base)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    reader->files->operations->forget(reader->files);
    parking_drop(&reader->parking, INDEX_NONE);
    bitset_clear(&reader->damaged, index_object_count(reader->index));
}

static void unpacking_retire(struct reader *base)
{
    struct reader *files = ((struct unpacking_reader *)base)->files;
    files->operations->retire(files);
}

static void unpacking_free(struct reader *base)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    parking_drop(&reader->parking, INDEX_NONE);
    bitset_release(&reader->damaged);
    reader->files->operations->free(reader->files);
    free(reader);
}

int unpacking_reader_create(const struct index *index, struct object_catalog catalog,
                            struct reader *files, struct expansions *expansions,
                            struct reader **reader)
{
    static const struct reader_operations operations = {
        .check = unpacking_check,
        .read = unpacking_read,
        .prefetch = unpacking_prefetch,
        .evict = unpacking_evict,
        .locate = unpacking_locate,
        .is_cold = unpacking_is_cold,
        .forget = unpacking_forget,
        .retire = unpacking_retire,
        .free = unpacking_free,
    };
    AUTO(free) struct unpacking_reader *created = calloc(1, sizeof(*created));
    if (!created || bitset_start(&created->damaged, index_object_count(index)) < 0) {
        files->operations->free(files);
        return -ENOMEM;
    }
    created->base.operations = &operations;
    created->base.reach = files->reach;
    created->index = index;
    created->files = files;
    created->expansions = expansions;
    created->catalog = catalog;
    parking_start(&created->parking);
    *reader = &TAKE(created)->base;
    return 0;
}
