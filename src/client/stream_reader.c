/* Direct bytes count only once their file's stamp has been compared after the read, or their leaves
 * have passed. At the first doubt the whole read is made again through the mount, whose answer
 * stands. */
#include "client/stream_reader.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/hash.h"
#include "client/process.h"
#include "client/request.h"

#define SMALL_READ (64 * KIB)
#define AHEAD_SIZE (256 * KIB)
#define LARGEST_READ (1024 * MIB)
#define ADVICE_REACH (32 * MIB)
#define LARGEST_PIECE (2 * MIB)

enum {
    COLD_BATCHES = 16,
    INDIRECT_BATCHES = 64,
};

/* One call of stream_reader_read. */
struct reading {
    char *data;
    uint64_t start;
    uint64_t position;
    uint64_t end;
    uint64_t direct_bytes;
    bool is_doubted;
    struct batchfs_place unchecked; /* of a payload that awaits its checksum, if it has one */
};

/* Returns whether any was left. */
static bool count_down(atomic_int *left)
{
    return *left > 0 && atomic_fetch_sub(left, 1) > 0;
}

static void stream_reader_start(struct stream_reader *stream_reader, struct batchfs *client,
                                int control, bool wants_direct)
{
    stream_reader->client = client;
    stream_reader->control = control;
    stream_reader->is_direct =
        wants_direct && client->allows_direct && !count_down(&client->indirect_batches);
    stream_reader->is_cold = count_down(&client->cold_batches);
}

void stream_reader_end(struct stream_reader *stream_reader)
{
    extent_list_end(&stream_reader->extent_list);
    free(TAKE(stream_reader->ahead));
}

static ssize_t read_some(const struct stream_reader *stream_reader, char *data, size_t size,
                         uint64_t offset)
{
    ssize_t count = pread(stream_reader->control, data, MIN(size, LARGEST_READ), (off_t)offset);
    if (count < 0 && errno == EINTR)
        return error_system(process_error(), -EINTR, "reading the batch");
    return count < 0 ? request_explain(stream_reader->control, -errno, "reading the batch") : count;
}

/* Reads on towards `limit`. Finding the stream's end moves the reading's. */
static int step_through_mount(struct stream_reader *stream_reader, struct reading *reading,
                              uint64_t limit)
{
    uint64_t position = reading->position;
    char *data = reading->data + (position - reading->start);
    size_t size = MIN(limit, reading->end) - position;
    bool is_ahead = position >= stream_reader->ahead_start && position < stream_reader->ahead_end;
    if (!is_ahead && size < SMALL_READ && limit > reading->end &&
        (stream_reader->ahead || (stream_reader->ahead = malloc(AHEAD_SIZE)))) {
        stream_reader->ahead_start = stream_reader->ahead_end = position;
        ssize_t got = read_some(stream_reader, stream_reader->ahead,
                                MIN(limit - position, AHEAD_SIZE), position);
        TRY((int)got);
        stream_reader->ahead_end += (uint64_t)got;
        is_ahead = true;
    }
    ssize_t count;
    if (is_ahead) {
        count = (ssize_t)MIN(size, stream_reader->ahead_end - position);
        memcpy(data, stream_reader->ahead + (position - stream_reader->ahead_start), (size_t)count);
    } else {
        count = read_some(stream_reader, data, size, position);
        TRY((int)count);
    }
    reading->position += (uint64_t)count;
    if (count == 0)
        reading->end = position;
    return 0;
}

static struct extent_list_file *file_of(struct stream_reader *stream_reader, size_t place)
{
    return &stream_reader->extent_list.files[stream_reader->extent_list.file_of[place]];
}

/* Puts the coming places in the disk's queue together, as one read after another would not. */
static void advise(struct stream_reader *stream_reader, size_t first)
{
    const struct batchfs_places *answer = &stream_reader->extent_list.answer;
    for (size_t i = first; i < answer->count; i++) {
        const struct batchfs_place *place = &answer->places[i];
        uint64_t end = place->stream_offset + place->size;
        if (end > answer->places[first].stream_offset + ADVICE_REACH)
            break;
        if (end > stream_reader->advised_until)
            direct_io_advise(place, file_of(stream_reader, i)->open);
        stream_reader->advised_until = MAX(stream_reader->advised_until, end);
    }
}

static bool matches_checksum(const struct reading *reading, const struct batchfs_place *place)
{
    const char *payload = reading->data + (place->payload_offset - reading->start);
    return hash_bytes(payload, place->payload_size) == place->checksum;
}

/* A payload of several pieces is checked once the reading has passed its end. */
static void check_finished_payload(struct reading *reading)
{
    struct batchfs_place *place = &reading->unchecked;
    if (place->checksum == 0 || reading->position < place->payload_offset + place->payload_size)
        return;
    reading->is_doubted |= !matches_checksum(reading, place);
    place->checksum = 0;
}

/* Makes the reads that are waiting, and checks all that has been read. */
static void settle(struct stream_reader *stream_reader, struct reading *reading)
{
    struct direct_io *direct_io = &stream_reader->direct_io;
    bool maps = stream_reader->client->allows_mapping && !stream_reader->is_cold;
    if (!direct_io_read(direct_io, stream_reader->client->threads,
                        maps ? READ_MMAP : READ_NOWAIT)) {
        stream_reader->is_cold = true;
        stream_reader->client->cold_batches = COLD_BATCHES;
        advise(stream_reader,
               (size_t)(direct_io->pieces[0].place - stream_reader->extent_list.answer.places));
        direct_io_read(direct_io, stream_reader->client->threads, READ_BLOCKING);
    }
    for (const struct direct_io_piece *piece = direct_io->pieces; direct_io->count > 0;
         direct_io->count--, piece++) {
        const struct batchfs_place *place = piece->place;
        reading->is_doubted |= piece->outcome != DIRECT_IO_READ;
        if (place->checksum == 0 || piece->size == place->payload_size)
            continue;
        if (place->payload_offset != reading->unchecked.payload_offset)
            check_finished_payload(reading);
        reading->unchecked = *place;
    }
    check_finished_payload(reading);
    reading->is_doubted |= !extent_list_prove(&stream_reader->extent_list);
}

static void step_directly(struct stream_reader *stream_reader, struct reading *reading,
                          const struct batchfs_place *place)
{
    struct extent_list_file *file = file_of(stream_reader, stream_reader->next_place);
    uint32_t skip = (uint32_t)(reading->position - place->stream_offset);
    size_t wanted = MIN(reading->end - reading->position, LARGEST_PIECE);
    uint32_t size = (uint32_t)MIN(place->size - skip, wanted);
    stream_reader->direct_io.pieces[stream_reader->direct_io.count++] = (struct direct_io_piece){
        .place = place,
        .file = file->open,
        .data = reading->data + (reading->position - reading->start),
        .skip = skip,
        .size = size,
    };
    file->is_unproved = true;
    reading->position += size;
    reading->direct_bytes += size;
    if (stream_reader->direct_io.count == COUNT_OF(stream_reader->direct_io.pieces))
        settle(stream_reader, reading);
}

static void follow_extent_list(struct stream_reader *stream_reader, bool is_answered)
{
    stream_reader->next_place = 0;
    stream_reader->is_direct = is_answered && !stream_reader->extent_list.was_refused;
    if (is_answered && stream_reader->extent_list.was_refused) {
        stream_reader->client->indirect_batches = INDIRECT_BATCHES;
        stream_reader->client->expects_direct = false;
    }
}

static void extent_list_from(struct stream_reader *stream_reader, uint64_t position)
{
    struct fd_cache *cache = &stream_reader->client->files;
    extent_list_end(&stream_reader->extent_list);
    follow_extent_list(stream_reader, extent_list_take(&stream_reader->extent_list, cache,
                                                       stream_reader->control, position));
}

void stream_reader_start_sent(struct stream_reader *stream_reader, struct batchfs *client,
                              int control, const struct batchfs_send *sent)
{
    /* In a stream that is not raw, framing from the mount lies between the samples. */
    uint32_t local_files = sent->flags & BATCHFS_SEND_EXACT ? sent->local_files : 0;
    bool prefers_direct =
        batchfs_prefers_direct(client, sent->stream_size, sent->count, local_files);
    /* The mount has counted the places that it gave as read. */
    bool has_places = sent->flags & BATCHFS_SEND_PLACES;
    stream_reader_start(stream_reader, client, control, prefers_direct || has_places);
    if (stream_reader->is_direct && has_places)
        follow_extent_list(stream_reader, extent_list_adopt(&stream_reader->extent_list,
                                                            &client->files, control, sent));
    client->expects_direct = prefers_direct && stream_reader->is_direct;
}

void stream_reader_warm_up(struct stream_reader *stream_reader)
{
    if (!stream_reader->is_direct || !stream_reader->is_cold)
        return;
    if (stream_reader->extent_list.answer.end == 0)
        extent_list_from(stream_reader, 0);
    advise(stream_reader, 0);
}

static int step(struct stream_reader *stream_reader, struct reading *reading)
{
    const struct batchfs_places *answer = &stream_reader->extent_list.answer;
    uint64_t position = reading->position;
    if (!stream_reader->is_direct)
        return step_through_mount(stream_reader, reading, UINT64_MAX);
    if (position >= answer->end) {
        settle(stream_reader, reading);
        extent_list_from(stream_reader, position);
        return 0;
    }
    const struct batchfs_place *place = &answer->places[stream_reader->next_place];
    for (; stream_reader->next_place < answer->count; stream_reader->next_place++, place++) {
        if (place->stream_offset + place->size > position)
            break;
    }
    if (stream_reader->next_place == answer->count)
        return step_through_mount(stream_reader, reading, answer->end);
    if (position < place->stream_offset)
        return step_through_mount(stream_reader, reading, place->stream_offset);
    uint64_t payload_end = place->payload_offset + place->payload_size;
    if (place->checksum && (place->payload_offset < reading->start || payload_end > reading->end))
        return step_through_mount(stream_reader, reading, payload_end);
    step_directly(stream_reader, reading, place);
    return 0;
}

static ssize_t read_again(struct stream_reader *stream_reader, const struct reading *reading)
{
    stream_reader->is_direct = false;
    extent_list_end(&stream_reader->extent_list);
    return request_read(stream_reader->control, reading->data, reading->end - reading->start,
                        reading->start);
}

ssize_t stream_reader_read(struct stream_reader *stream_reader, char *data, size_t size,
                           uint64_t offset)
{
    struct reading reading = {
        .data = data, .start = offset, .position = offset, .end = offset + size};
    int result = 0;
    while (reading.position < reading.end && !reading.is_doubted && result == 0) {
        result = step(stream_reader, &reading);
        if (result == -EINTR && !stream_reader->is_interruptible)
            result = 0;
    }
    settle(stream_reader, &reading);
    if (result < 0 && result != -EINTR)
        return result;
    if (reading.is_doubted)
        return read_again(stream_reader, &reading);
    if (result == -EINTR) {
        reading.end =
            reading.unchecked.checksum ? reading.unchecked.payload_offset : reading.position;
        if (reading.end == offset)
            return result;
    }
    stream_reader->client->direct_bytes += reading.direct_bytes;
    return (ssize_t)(reading.end - offset);
}

ssize_t batchfs_pread(struct batchfs *client, int control, void *buffer, size_t size,
                      uint64_t offset)
{
    if (!range_fits(offset, size, INT64_MAX))
        return error_set(process_error(), -EINVAL, "offset %" PRIu64 " is out of range", offset);
    AUTO(free) struct stream_reader *stream_reader = calloc(1, sizeof(*stream_reader));
    if (!stream_reader)
        return error_no_memory(process_error());
    stream_reader_start(stream_reader, client, control, true);
    stream_reader->is_interruptible = true;
    ssize_t count = stream_reader_read(stream_reader, buffer, size, offset);
    stream_reader_end(stream_reader);
    return count;
}
