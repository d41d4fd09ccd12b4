#include "cache/unpacker.h"

#include <inttypes.h>

struct unpacker {
    struct input container;
    struct reader *files;
    uint32_t number;
    const struct index_object *object;
    const char *path;
    struct decoder *decoder;
};

static ssize_t read_container(struct input *input, void *data, size_t size, uint64_t offset,
                              struct error *error)
{
    struct unpacker *unpacker = (struct unpacker *)input;
    struct read_range range = {.object = unpacker->object->packed.container,
                               .size = (uint32_t)size,
                               .offset = offset,
                               .destination = data};
    TRY(unpacker->files->operations->read(unpacker->files, &range, 1, error));
    return (ssize_t)size;
}

int unpacker_create(const struct index *index, uint32_t object, struct reader *files,
                    struct unpacker **unpacker, struct error *error)
{
    AUTO(unpacker_free) struct unpacker *created = malloc(sizeof(*created));
    if (!created)
        return error_no_memory(error);
    const struct index_object *record = index_object(index, object);
    *created = (struct unpacker){
        .container.read_at = read_container,
        .files = files,
        .number = object,
        .object = record,
        .path = index_object_path(index, object),
    };
    TRY(decoder_create(record->codec, &created->container, record->packed.offset,
                       record->packed.size, &created->decoder, error));
    if (record->flags & INDEX_OBJECT_MEMBER)
        decoder_track_crc(created->decoder);
    *unpacker = TAKE(created);
    return 0;
}

void unpacker_free(struct unpacker *unpacker)
{
    if (unpacker)
        decoder_free(unpacker->decoder);
    free(unpacker);
}

bool unpacker_can_reach(const struct unpacker *unpacker, uint32_t object, uint64_t offset)
{
    return unpacker->number == object && decoder_position(unpacker->decoder) <= offset;
}

static ssize_t expand(struct unpacker *unpacker, char *data, size_t size, uint64_t offset,
                      struct error *error)
{
    struct input *input = decoder_input(unpacker->decoder);
    ssize_t count = input->read_at(input, data, size, offset, error);
    return count == -EBADMSG ? error_wrap(error, count, "%s", unpacker->path) : count;
}

static int refuse(const struct unpacker *unpacker, const char *why, struct error *error)
{
    return error_set(error, -EBADMSG, "%s: the data at byte %" PRIu64 " %s", unpacker->path,
                     unpacker->object->packed.offset, why);
}

int unpacker_finish(struct unpacker *unpacker, struct error *error)
{
    const struct index_object *object = unpacker->object;
    char extra;
    if (decoder_position(unpacker->decoder) <= object->size)
        TRY((int)expand(unpacker, &extra, 1, object->size, error));
    uint64_t size = decoder_position(unpacker->decoder);
    if (size != object->size)
        return refuse(unpacker,
                      size > object->size ? "expands past its stated size"
                                          : "ends before its stated size",
                      error);
    if (object->flags & INDEX_OBJECT_MEMBER && decoder_crc(unpacker->decoder) != object->packed.crc)
        return refuse(unpacker, "fails its CRC", error);
    return 0;
}

int unpacker_read(struct unpacker *unpacker, char *data, size_t size, uint64_t offset,
                  struct error *error)
{
    ssize_t count = expand(unpacker, data, size, offset, error);
    if (count < 0)
        return (int)count;
    bool at_end = (size_t)count < size || offset + size == unpacker->object->size;
    return at_end ? unpacker_finish(unpacker, error) : 0;
}
