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

/* One call of cursor_read. */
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

static void cursor_start(struct cursor *cursor, struct batchfs *client, int control,
                         bool wants_direct)
{
    cursor->client = client;
    cursor->control = control;
    cursor->is_direct = wants_direct && client->holdings && !count_down(&client->indirect_batches);
    cursor->is_cold = count_down(&client->cold_batches);
}

void cursor_end(struct cursor *cursor)
{
    survey_end(&cursor->survey);
    free(TAKE(cursor->ahead));
}

static ssize_t read_some(const struct cursor *cursor, char *data, size_t size, uint64_t offset)
{
    ssize_t count = pread(cursor->control, data, MIN(size, LARGEST_READ), (off_t)offset);
    if (count < 0 && errno == EINTR)
        return error_system(process_error(), -EINTR, "reading the batch");
    return count < 0 ? request_explain(cursor->control, -errno, "reading the batch") : count;
}

/* Reads on towards `limit`. Finding the stream's end moves the reading's. */
static int step_through_mount(struct cursor *cursor, struct reading *reading, uint64_t limit)
{
    uint64_t position = reading->position;
    char *data = reading->data + (position - reading->start);
    size_t size = MIN(limit, reading->end) - position;
    bool is_ahead = position >= cursor->ahead_start && position < cursor->ahead_end;
    if (!is_ahead && size < SMALL_READ && limit > reading->end &&
        (cursor->ahead || (cursor->ahead = malloc(AHEAD_SIZE)))) {
        cursor->ahead_start = cursor->ahead_end = position;
        ssize_t got = read_some(cursor, cursor->ahead, MIN(limit - position, AHEAD_SIZE), position);
        TRY((int)got);
        cursor->ahead_end += (uint64_t)got;
        is_ahead = true;
    }
    ssize_t count;
    if (is_ahead) {
        count = (ssize_t)MIN(size, cursor->ahead_end - position);
        memcpy(data, cursor->ahead + (position - cursor->ahead_start), (size_t)count);
    } else {
        count = read_some(cursor, data, size, position);
        TRY((int)count);
    }
    reading->position += (uint64_t)count;
    if (count == 0)
        reading->end = position;
    return 0;
}

static struct survey_file *file_of(struct cursor *cursor, size_t place)
{
    return &cursor->survey.files[cursor->survey.file_of[place]];
}

/* Puts the coming places in the disk's queue together, as one read after another would not. */
static void advise(struct cursor *cursor, size_t first)
{
    const struct batchfs_places *answer = &cursor->survey.answer;
    for (size_t i = first; i < answer->count; i++) {
        const struct batchfs_place *place = &answer->places[i];
        uint64_t end = place->stream_offset + place->size;
        if (end > answer->places[first].stream_offset + ADVICE_REACH)
            break;
        if (end > cursor->advised_until)
            haul_advise(place, file_of(cursor, i)->holding);
        cursor->advised_until = MAX(cursor->advised_until, end);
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
static void settle(struct cursor *cursor, struct reading *reading)
{
    struct haul *haul = &cursor->haul;
    if (!haul_read(haul, cursor->client->threads, cursor->is_cold ? HAUL_WARY : HAUL_HOPEFUL)) {
        cursor->is_cold = true;
        cursor->client->cold_batches = COLD_BATCHES;
        advise(cursor, (size_t)(haul->pieces[0].place - cursor->survey.answer.places));
        haul_read(haul, cursor->client->threads, HAUL_PATIENT);
    }
    for (const struct haul_piece *piece = haul->pieces; haul->count > 0; haul->count--, piece++) {
        const struct batchfs_place *place = piece->place;
        reading->is_doubted |= piece->outcome != HAUL_READ;
        if (place->checksum == 0 || piece->size == place->payload_size)
            continue;
        if (place->payload_offset != reading->unchecked.payload_offset)
            check_finished_payload(reading);
        reading->unchecked = *place;
    }
    check_finished_payload(reading);
    reading->is_doubted |= !survey_prove(&cursor->survey);
}

static void step_directly(struct cursor *cursor, struct reading *reading,
                          const struct batchfs_place *place)
{
    struct survey_file *file = file_of(cursor, cursor->next_place);
    uint32_t skip = (uint32_t)(reading->position - place->stream_offset);
    size_t wanted = MIN(reading->end - reading->position, LARGEST_PIECE);
    uint32_t size = (uint32_t)MIN(place->size - skip, wanted);
    cursor->haul.pieces[cursor->haul.count++] = (struct haul_piece){
        .place = place,
        .holding = file->holding,
        .data = reading->data + (reading->position - reading->start),
        .skip = skip,
        .size = size,
    };
    file->is_unproved = true;
    reading->position += size;
    reading->direct_bytes += size;
    if (cursor->haul.count == COUNT_OF(cursor->haul.pieces))
        settle(cursor, reading);
}

static void follow_survey(struct cursor *cursor, bool is_answered)
{
    cursor->next_place = 0;
    cursor->is_direct = is_answered && !cursor->survey.was_refused;
    if (is_answered && cursor->survey.was_refused) {
        cursor->client->indirect_batches = INDIRECT_BATCHES;
        cursor->client->expects_direct = false;
    }
}

static void survey_from(struct cursor *cursor, uint64_t position)
{
    struct holdings *holdings = cursor->client->holdings;
    survey_end(&cursor->survey);
    follow_survey(cursor, survey_take(&cursor->survey, holdings, cursor->control, position));
}

void cursor_start_sent(struct cursor *cursor, struct batchfs *client, int control,
                       const struct batchfs_send *sent)
{
    /* In a stream that is not raw, framing from the mount lies between the samples. */
    uint32_t local_files = sent->flags & BATCHFS_SEND_EXACT ? sent->local_files : 0;
    bool prefers_direct =
        batchfs_prefers_direct(client, sent->stream_size, sent->count, local_files);
    /* The mount has counted the places that it gave as read. */
    bool has_places = sent->flags & BATCHFS_SEND_PLACES;
    cursor_start(cursor, client, control, prefers_direct || has_places);
    if (cursor->is_direct && has_places)
        follow_survey(cursor, survey_adopt(&cursor->survey, client->holdings, control, sent));
    client->expects_direct = prefers_direct && cursor->is_direct;
}

void cursor_warm_up(struct cursor *cursor)
{
    if (!cursor->is_direct || !cursor->is_cold)
        return;
    if (cursor->survey.answer.end == 0)
        survey_from(cursor, 0);
    advise(cursor, 0);
}

static int step(struct cursor *cursor, struct reading *reading)
{
    const struct batchfs_places *answer = &cursor->survey.answer;
    uint64_t position = reading->position;
    if (!cursor->is_direct)
        return step_through_mount(cursor, reading, UINT64_MAX);
    if (position >= answer->end) {
        settle(cursor, reading);
        survey_from(cursor, position);
        return 0;
    }
    const struct batchfs_place *place = &answer->places[cursor->next_place];
    for (; cursor->next_place < answer->count; cursor->next_place++, place++) {
        if (place->stream_offset + place->size > position)
            break;
    }
    if (cursor->next_place == answer->count)
        return step_through_mount(cursor, reading, answer->end);
    if (position < place->stream_offset)
        return step_through_mount(cursor, reading, place->stream_offset);
    uint64_t payload_end = place->payload_offset + place->payload_size;
    if (place->checksum && (place->payload_offset < reading->start || payload_end > reading->end))
        return step_through_mount(cursor, reading, payload_end);
    step_directly(cursor, reading, place);
    return 0;
}

static ssize_t read_again(struct cursor *cursor, const struct reading *reading)
{
    cursor->is_direct = false;
    survey_end(&cursor->survey);
    return request_read(cursor->control, reading->data, reading->end - reading->start,
                        reading->start);
}

ssize_t cursor_read(struct cursor *cursor, char *data, size_t size, uint64_t offset)
{
    struct reading reading = {
        .data = data, .start = offset, .position = offset, .end = offset + size};
    int result = 0;
    while (reading.position < reading.end && !reading.is_doubted && result == 0) {
        result = step(cursor, &reading);
        if (result == -EINTR && !cursor->is_interruptible)
            result = 0;
    }
    settle(cursor, &reading);
    if (result < 0 && result != -EINTR)
        return result;
    if (reading.is_doubted)
        return read_again(cursor, &reading);
    if (result == -EINTR) {
        reading.end =
            reading.unchecked.checksum ? reading.unchecked.payload_offset : reading.position;
        if (reading.end == offset)
            return result;
    }
    cursor->client->direct_bytes += reading.direct_bytes;
    return (ssize_t)(reading.end - offset);
}

ssize_t batchfs_pread(struct batchfs *client, int control, void *buffer, size_t size,
                      uint64_t offset)
{
    if (!range_fits(offset, size, INT64_MAX))
        return error_set(process_error(), -EINVAL, "offset %" PRIu64 " is out of range", offset);
    AUTO(free) struct cursor *cursor = calloc(1, sizeof(*cursor));
    if (!cursor)
        return error_no_memory(process_error());
    cursor_start(cursor, client, control, true);
    cursor->is_interruptible = true;
    ssize_t count = cursor_read(cursor, buffer, size, offset);
    cursor_end(cursor);
    return count;
}
