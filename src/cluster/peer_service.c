#include "cluster/peer_service.h"

#include "base/clock.h"
#include "base/lock.h"
#include "cache/cache_read.h"
#include "cluster/peer_format.h"

enum {
    LONGEST_WAIT_MS = 10 * 1000
};

static bool has_name(const struct caching_reader *reader, uint32_t number, struct wide_hash name)
{
    if (number >= reader->ctx.catalog.count)
        return false;
    struct object object = caching_object(reader, number);
    struct wide_hash own = peer_name(&object);
    return object.is_file && caching_takes(&reader->caching, &object) && own.low == name.low &&
           own.high == name.high;
}

/* The table is made only if a peer turns out to number its objects differently. */
static uint32_t search_by_name(struct caching_reader *reader, struct wide_hash name)
{
    LOCKED(&reader->names_mutex);
    for (; reader->named_count < reader->ctx.catalog.count; reader->named_count++) {
        struct object object = caching_object(reader, reader->named_count);
        if (object.is_file &&
            u64_map_set(&reader->numbers, peer_name(&object).low | 1, reader->named_count + 1) < 0)
            break;
    }
    return (uint32_t)u64_map_find(&reader->numbers, name.low | 1) - 1;
}

static bool find_object(struct caching_reader *reader, const struct peer_range *range,
                        uint32_t *number)
{
    *number = range->object;
    if (!has_name(reader, *number, range->name)) {
        *number = search_by_name(reader, range->name);
        if (!has_name(reader, *number, range->name))
            return false;
    }
    return range_fits(range->offset, range->size, caching_object(reader, *number).size);
}

static bool has_stamp(const struct caching_reader *reader, const struct block_read *part,
                      uint64_t stamp)
{
    return object_versions_validator(reader->ctx.versions, part->object, &part->version).stamp ==
           stamp;
}

/* Each range makes one part. */
static enum peer_status read_for_peer(struct caching_reader *reader, const struct read_range *reads,
                                      const uint64_t *stamps, size_t count, uint32_t wait_ms)
{
    struct error ignored;
    AUTO(cache_read_end)
    struct cache_read read = {
        .reader = reader,
        .purpose = LOOKUP_FOR_PEER,
        .deadline_ms = clock_us() / 1000 + MIN(wait_ms, (uint32_t)LONGEST_WAIT_MS),
        .error = &ignored,
    };
    if (cache_read_read(&read, reads, count) < 0)
        return clock_us() / 1000 >= read.deadline_ms ? PEER_PENDING : PEER_REFUSED;
    for (size_t i = 0; i < count; i++) {
        if (!has_stamp(reader, &cache_read_parts(&read)[i], stamps[i]))
            return PEER_REFUSED;
    }
    return PEER_GIVEN;
}

static int parse(struct slice request, struct peer_header *header, struct peer_range *ranges,
                 size_t *count, struct error *error)
{
    if (request.size < sizeof(*header) || !slice_starts_with(request, slice_of(PEER_MAGIC)) ||
        (request.size - sizeof(*header)) % sizeof(*ranges) != 0)
        return error_set(error, -EINVAL, "not a peer's request of format " PEER_MAGIC);
    *count = (request.size - sizeof(*header)) / sizeof(*ranges);
    if (*count > PEER_MOST_RANGES)
        return error_set(error, -E2BIG, "more than %d ranges", PEER_MOST_RANGES);
    memcpy(header, request.data, sizeof(*header));
    memcpy(ranges, request.data + sizeof(*header), *count * sizeof(*ranges));
    uint64_t bytes = 0;
    for (size_t i = 0; i < *count; i++) {
        if (ranges[i].size == 0 ||
            !range_fits(ranges[i].offset % CACHE_BLOCK, ranges[i].size, CACHE_BLOCK))
            return error_set(error, -EINVAL, "a range is empty, or not inside one block");
        bytes += ranges[i].size;
    }
    return bytes > PEER_MOST_BYTES ? error_set(error, -E2BIG, "more than %d bytes", PEER_MOST_BYTES)
                                   : 0;
}

struct peer_request {
    size_t count;
    struct peer_range ranges[PEER_MOST_RANGES];
    bool is_known[PEER_MOST_RANGES];
    size_t read_count;
    struct read_range reads[PEER_MOST_RANGES];
    uint64_t stamps[PEER_MOST_RANGES];
};

/* Lays the reply out as if all that is known will be given. */
static int lay_out(struct caching_reader *reader, struct peer_request *request,
                   struct buffer *reply)
{
    size_t size = 0;
    request->read_count = 0;
    for (size_t i = 0; i < request->count; i++)
        size += sizeof(struct peer_answer) + request->ranges[i].size;
    char *next = buffer_extend(reply, size);
    if (!next)
        return -ENOMEM;
    for (size_t i = 0; i < request->count; i++) {
        const struct peer_range *range = &request->ranges[i];
        uint32_t number = 0;
        next += sizeof(struct peer_answer);
        request->is_known[i] = reader && find_object(reader, range, &number);
        if (!request->is_known[i])
            continue;
        request->stamps[request->read_count] = range->stamp;
        request->reads[request->read_count++] = (struct read_range){
            .object = number, .size = range->size, .offset = range->offset, .destination = next};
        next += range->size;
    }
    return 0;
}

int peer_service_answer(struct reader *base, struct slice body, struct buffer *reply,
                        struct error *error)
{
    struct caching_reader *reader = (struct caching_reader *)base;
    struct peer_header header;
    AUTO(free) struct peer_request *request = malloc(sizeof(*request));
    if (!request)
        return error_no_memory(error);
    TRY(parse(body, &header, request->ranges, &request->count, error));
    if (lay_out(reader, request, reply) < 0)
        return error_no_memory(error);
    enum peer_status status = request->read_count == 0
                                  ? PEER_REFUSED
                                  : read_for_peer(reader, request->reads, request->stamps,
                                                  request->read_count, header.wait_ms);

    reply->size = 0;
    for (size_t i = 0; i < request->count; i++) {
        struct peer_answer answer = {.status = request->is_known[i] ? status : PEER_REFUSED};
        char *start = reply->data + reply->size;
        reply->size += sizeof(answer);
        if (answer.status == PEER_GIVEN) {
            answer.check = peer_check(&request->ranges[i], start + sizeof(answer));
            reply->size += request->ranges[i].size;
        }
        memcpy(start, &answer, sizeof(answer));
    }
    return 0;
}
