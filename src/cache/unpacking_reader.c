/* Ranges of plain files pass straight through. A range of a packed object is served in the first of
 * three ways that applies:
 *
 *   1. A zip member that is small, or wanted whole, is expanded on the spot.
 *   2. Anything else is expanded once into the cache, and read from there.
 *   3. What the cache cannot hold is streamed. A few unpackers stay where they stopped, so that
 *      reading forward never starts again. */
#include "cache/unpacking_reader.h"

#include "base/bitset.h"
#include "base/hash.h"
#include "base/lock.h"
#include "base/number.h"
#include "cache/unpacker.h"
#include "source/transfer.h"

#define SMALL_MEMBER (256 * KIB)

enum {
    PARKED_UNPACKERS = 8
};

struct unpacking_reader {
    struct reader base;
    const struct index *index;
    struct reader *files;
    struct expansions *expansions;
    enum io_engine engine;
    struct bitset damaged; /* by object */

    pthread_mutex_t mutex;
    struct unpacker *parked[PARKED_UNPACKERS];
    size_t next_evicted;
};

/* Reads from the cache, waiting to go out together. */
struct cached_reads {
    size_t count;
    struct open_file file;
    struct transfer transfers[TRANSFER_GROUP_LIMIT];
    struct expansion *pins[TRANSFER_GROUP_LIMIT];
};

static struct unpacker *unpark(struct unpacking_reader *reader, const struct read_range *range)
{
    LOCKED(&reader->mutex);
    for (size_t i = 0; i < PARKED_UNPACKERS; i++) {
        if (reader->parked[i] &&
            unpacker_can_reach(reader->parked[i], range->object, range->offset))
            return TAKE(reader->parked[i]);
    }
    return NULL;
}

static void park(struct unpacking_reader *reader, struct unpacker *unpacker)
{
    LOCKED(&reader->mutex);
    size_t slot = 0;
    while (slot < PARKED_UNPACKERS && reader->parked[slot])
        slot++;
    if (slot == PARKED_UNPACKERS)
        slot = reader->next_evicted++ % PARKED_UNPACKERS;
    unpacker_free(reader->parked[slot]);
    reader->parked[slot] = unpacker;
}

static int read_streaming(struct unpacking_reader *reader, const struct read_range *range,
                          struct error *error)
{
    AUTO(unpacker_free) struct unpacker *unpacker = unpark(reader, range);
    if (!unpacker)
        TRY(unpacker_create(reader->index, range->object, reader->files, &unpacker, error));
    int result = unpacker_read(unpacker, range->destination, range->size, range->offset, error);
    /* One that has met bad data fails later ranges at once. */
    if (result == 0 || result == -EBADMSG)
        park(reader, TAKE(unpacker));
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

static int flush_cached(struct unpacking_reader *reader, struct cached_reads *reads,
                        struct error *error)
{
    int result = 0;
    if (reads->count > 0) {
        reads->file.fd = expansions_fd(reader->expansions);
        transfer_cold(reads->transfers, reads->count, reader->engine);
    }
    for (; reads->count > 0; reads->count--) {
        expansions_unpin(reader->expansions, reads->pins[reads->count - 1]);
        result = MIN(result, reads->transfers[reads->count - 1].result);
    }
    return result < 0 ? error_set(error, -EIO, "reading the cache: %s", strerror(-result)) : 0;
}

/* The same in every version that has the object, so a refresh keeps what is expanded. */
static uint64_t key_of(const struct index *index, uint32_t number)
{
    const struct index_object *object = index_object(index, number);
    const struct index_object *container = index_object(index, object->packed.container);
    const char *path = index_object_path(index, number);
    const uint64_t facts[] = {container->root, container->file.stamp, container->file.fingerprint,
                              object->packed.offset, object->size};
    return hash_chain(hash_bytes(path, strlen(path)), facts, sizeof(facts));
}

static int read_for_filling(void *unpacker, char *data, size_t size, uint64_t offset,
                            struct error *error)
{
    return unpacker_read(unpacker, data, size, offset, error);
}

static int expand_into_cache(struct unpacking_reader *reader, uint32_t object,
                             struct expansion **expansion, struct error *error)
{
    AUTO(unpacker_free) struct unpacker *unpacker = NULL;
    TRY(unpacker_create(reader->index, object, reader->files, &unpacker, error));
    return expansions_fill(reader->expansions, key_of(reader->index, object),
                           index_object(reader->index, object)->size,
                           (struct expansion_filler){read_for_filling, unpacker}, expansion, error);
}

static bool is_read_on_the_spot(const struct index_object *object, const struct read_range *range)
{
    return object->flags & INDEX_OBJECT_MEMBER &&
           (object->size <= SMALL_MEMBER || object->size == range->size);
}

static int read_packed(struct unpacking_reader *reader, const struct read_range *range,
                       struct cached_reads *reads, struct error *error)
{
    if (is_read_on_the_spot(index_object(reader->index, range->object), range))
        return read_on_the_spot(reader, range, error);
    struct expansion *expansion =
        expansions_find(reader->expansions, key_of(reader->index, range->object));
    if (!expansion) {
        /* Our own pins must not keep the cache from making room. */
        TRY(flush_cached(reader, reads, error));
        TRY(expand_into_cache(reader, range->object, &expansion, error));
    }
    if (!expansion)
        return read_streaming(reader, range, error);
    reads->pins[reads->count] = expansion;
    reads->transfers[reads->count++] = (struct transfer){
        .file = &reads->file,
        .offset = expansion_offset(expansion) + range->offset,
        .destination = range->destination,
        .size = range->size,
    };
    return reads->count == TRANSFER_GROUP_LIMIT ? flush_cached(reader, reads, error) : 0;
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
    struct cached_reads reads;
    reads.count = 0;
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        result = read_packed(reader, &ranges[i], &reads, error);
        if (result == -EBADMSG)
            bitset_add(&reader->damaged, ranges[i].object);
    }
    int flushed = flush_cached(reader, &reads, error);
    return flushed < 0 ? flushed : result;
}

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
    /* Members are expanded one at a time, so on a cold disk they are first all asked for. */
    for (size_t i = 0; i < packed_count && reader->files->operations->is_cold(reader->files); i++) {
        const struct index_object *object = index_object(reader->index, packed[i].object);
        if (is_read_on_the_spot(object, &packed[i]) && object->packed.size > 0)
            plain[plain_count++] =
                (struct read_range){.object = object->packed.container,
                                    .size = (uint32_t)MIN(object->packed.size, MIB),
                                    .offset = object->packed.offset};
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

static int unpacking_prefetch(struct reader *base, const struct read_range *ranges, size_t count,
                              struct error *error)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    for (size_t i = 0; i < count; i++) {
        char byte;
        struct read_range first = ranges[i];
        first.size = 1;
        first.destination = &byte;
        TRY(index_object(reader->index, first.object)->codec == CODEC_NONE
                ? reader->files->operations->prefetch(reader->files, &ranges[i], 1, error)
                : unpacking_read(base, &first, 1, error));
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

static void unpacking_retire(struct reader *base)
{
    struct reader *files = ((struct unpacking_reader *)base)->files;
    files->operations->retire(files);
}

static void unpacking_free(struct reader *base)
{
    struct unpacking_reader *reader = (struct unpacking_reader *)base;
    for (size_t i = 0; i < PARKED_UNPACKERS; i++)
        unpacker_free(reader->parked[i]);
    bitset_release(&reader->damaged);
    reader->files->operations->free(reader->files);
    free(reader);
}

int unpacking_reader_create(const struct index *index, struct reader *files,
                            struct expansions *expansions, enum io_engine engine,
                            struct reader **reader)
{
    static const struct reader_operations operations = {
        .check = unpacking_check,
        .read = unpacking_read,
        .prefetch = unpacking_prefetch,
        .locate = unpacking_locate,
        .is_cold = unpacking_is_cold,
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
    created->engine = engine;
    pthread_mutex_init(&created->mutex, NULL);
    *reader = &TAKE(created)->base;
    return 0;
}
