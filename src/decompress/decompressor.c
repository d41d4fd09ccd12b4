#include "decompress/decompressor.h"

#include <inttypes.h>

#include "cache/format.h"
#include "format/zip_format.h"

struct decompressor {
    struct input container;
    const struct index *index;
    struct reader *files;
    uint32_t number;
    const struct index_object *object;
    const char *path;
    struct decoder *decoder;
};

static uint64_t compressed_end(const struct index *index, const struct index_object *object)
{
    uint64_t end = object->compressed.offset + object->compressed.size;
    uint64_t room = index_object(index, object->compressed.container)->size - end;
    return end + MIN(object->compressed.header_size, room);
}

/* A range of the container, as part of all that the object takes there. */
static struct read_range range_within(const struct index *index, const struct index_object *object,
                                      uint64_t offset, size_t size, char *destination)
{
    struct context_range rest = context_range_within(
        object->compressed.offset, MAX(compressed_end(index, object), offset + size), offset, size);
    uint32_t ahead =
        destination && rest.after > CACHE_BLOCK ? (uint32_t)MIN(rest.after, READER_PASS_AHEAD) : 0;
    return (struct read_range){object->compressed.container,
                               (uint32_t)size,
                               offset,
                               destination,
                               rest,
                               rest,
                               .ahead = ahead};
}

struct read_range decompressor_member_range(const struct index *index, uint32_t object)
{
    const struct index_object *record = index_object(index, object);
    uint64_t size =
        MIN(compressed_end(index, record) - record->compressed.offset, READER_PASS_AHEAD);
    return range_within(index, record, record->compressed.offset, size, NULL);
}

static ssize_t read_container(struct input *input, void *data, size_t size, uint64_t offset,
                              struct error *error)
{
    struct decompressor *decompressor = (struct decompressor *)input;
    struct read_range range =
        range_within(decompressor->index, decompressor->object, offset, size, data);
    TRY(reader_read(decompressor->files, &range, 1, error));
    return (ssize_t)size;
}

/* A large member's header is fetched by itself, since only a part of the member may be wanted. */
static struct read_range header_range(const struct index *index, const struct index_object *record,
                                      struct zip_local *local)
{
    struct read_range range =
        range_within(index, record, record->compressed.offset, sizeof(*local), (char *)local);
    if (record->size <= CACHE_BLOCK)
        return range;
    return (struct read_range){.object = range.object,
                               .size = range.size,
                               .offset = range.offset,
                               .destination = range.destination};
}

int decompressor_evict(const struct index *index, uint32_t object, struct reader *files,
                       struct error *error)
{
    const struct index_object *record = index_object(index, object);
    uint64_t end = compressed_end(index, record);
    if (record->flags & INDEX_OBJECT_ZIP_LOCAL_OFFSET &&
        record->compressed.offset + sizeof(struct zip_local) <= end) {
        struct read_range header = header_range(index, record, NULL);
        TRY(reader_evict(files, &header, 1, error));
    }
    for (uint64_t offset = record->compressed.offset; offset < end;
         offset += READER_LARGEST_EVICTION) {
        struct read_range range =
            range_within(index, record, offset, MIN(end - offset, READER_LARGEST_EVICTION), NULL);
        TRY(reader_evict(files, &range, 1, error));
    }
    return 0;
}

int decompressor_find_data(const struct index *index, uint32_t object, struct reader *files,
                           uint64_t *offset, struct error *error)
{
    const struct index_object *record = index_object(index, object);
    uint64_t container_size = index_object(index, record->compressed.container)->size;
    *offset = record->compressed.offset;
    if (!(record->flags & INDEX_OBJECT_ZIP_LOCAL_OFFSET))
        return 0;

    struct zip_local local = {0};
    struct read_range range = header_range(index, record, &local);
    if (range_fits(*offset, sizeof(local), container_size))
        TRY(reader_read(files, &range, 1, error));
    *offset += sizeof(local) + local.member.name_size + local.member.extra_size;
    if (local.magic == ZIP_LOCAL_MAGIC &&
        range_fits(*offset, record->compressed.size, container_size))
        return 0;
    return error_set(error, -EBADMSG,
                     "%s: damaged at byte %" PRIu64 ": a member's header is missing",
                     index_object_path(index, object), record->compressed.offset);
}

int decompressor_create(const struct index *index, uint32_t object, struct reader *files,
                        struct decompressor **decompressor, struct error *error)
{
    AUTO(decompressor_free) struct decompressor *created = malloc(sizeof(*created));
    if (!created)
        return error_no_memory(error);
    const struct index_object *record = index_object(index, object);
    *created = (struct decompressor){
        .container.read_at = read_container,
        .index = index,
        .files = files,
        .number = object,
        .object = record,
        .path = index_object_path(index, object),
    };
    uint64_t offset;
    TRY(decompressor_find_data(index, object, files, &offset, error));
    TRY(decoder_create(record->codec, &created->container, offset, record->compressed.size,
                       &created->decoder, error));
    if (record->flags & INDEX_OBJECT_MEMBER)
        decoder_track_crc(created->decoder);
    *decompressor = TAKE(created);
    return 0;
}

void decompressor_free(struct decompressor *decompressor)
{
    if (decompressor)
        decoder_free(decompressor->decoder);
    free(decompressor);
}

bool decompressor_can_reach(const struct decompressor *decompressor, uint32_t object,
                            uint64_t offset)
{
    return decompressor->number == object && decoder_position(decompressor->decoder) <= offset;
}

static ssize_t decompress(struct decompressor *decompressor, char *data, size_t size,
                          uint64_t offset, struct error *error)
{
    struct input *input = decoder_input(decompressor->decoder);
    ssize_t count = input->read_at(input, data, size, offset, error);
    return count == -EBADMSG ? error_wrap(error, count, "%s", decompressor->path) : count;
}

static int refuse(const struct decompressor *decompressor, const char *why, struct error *error)
{
    return error_set(error, -EBADMSG, "%s: the data at byte %" PRIu64 " %s", decompressor->path,
                     decompressor->object->compressed.offset, why);
}

int decompressor_finish(struct decompressor *decompressor, struct error *error)
{
    const struct index_object *object = decompressor->object;
    char extra;
    if (decoder_position(decompressor->decoder) <= object->size)
        TRY((int)decompress(decompressor, &extra, 1, object->size, error));
    uint64_t size = decoder_position(decompressor->decoder);
    if (size != object->size)
        return refuse(decompressor,
                      size > object->size ? "expands past its stated size"
                                          : "ends before its stated size",
                      error);
    if (object->flags & INDEX_OBJECT_MEMBER &&
        decoder_crc(decompressor->decoder) != object->compressed.crc)
        return refuse(decompressor, "fails its CRC", error);
    return 0;
}

int decompressor_read(struct decompressor *decompressor, char *data, size_t size, uint64_t offset,
                      struct error *error)
{
    ssize_t count = decompress(decompressor, data, size, offset, error);
    if (count < 0)
        return (int)count;
    bool at_end = (size_t)count < size || offset + size == decompressor->object->size;
    return at_end ? decompressor_finish(decompressor, error) : 0;
}
