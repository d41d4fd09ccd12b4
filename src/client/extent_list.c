#include "client/extent_list.h"

#include <string.h>

/* A run of places that splits a read of the stream in two must save more than a round trip. */
#define SHORTEST_RUN (64 * KIB)

enum {
    SLOTS = 512,
    MANY_PLACES = 16,
};

_Static_assert(SURVEY_CAPACITY < UINT8_MAX, "a byte holds a file's position, plus one");

static bool is_understood(const struct batchfs_place *place)
{
    if (place->kind == BATCHFS_PLACE_CACHE)
        return range_fits(place->skipped, place->size, place->record_size);
    return place->kind == BATCHFS_PLACE_SOURCE && place->proof != 0;
}

static void keep(struct survey *survey, uint32_t *kept, size_t position)
{
    survey->file_of[*kept] = survey->file_of[position];
    survey->answer.places[(*kept)++] = survey->answer.places[position];
}

static void drop_short_runs(struct survey *survey)
{
    struct batchfs_places *answer = &survey->answer;
    uint32_t kept = 0;
    for (size_t first = 0, past = 0; first < answer->count; first = past) {
        uint64_t start = answer->places[first].stream_offset;
        uint64_t end = start;
        for (; past < answer->count && answer->places[past].stream_offset == end; past++)
            end += answer->places[past].size;
        bool is_all = first == 0 && past == answer->count && end == answer->end;
        for (size_t i = first; i < past && (is_all || end - start >= SHORTEST_RUN); i++)
            keep(survey, &kept, i);
    }
    answer->count = kept;
}

static void find_files(struct survey *survey, struct holdings *holdings)
{
    uint8_t slots[SLOTS] = {0};
    for (size_t i = 0; i < survey->answer.count; i++) {
        const struct batchfs_place *place = &survey->answer.places[i];
        uint64_t stamp = holding_stamp(place);
        size_t slot = stamp % SLOTS;
        while (slots[slot] && holding_stamp(survey->files[slots[slot] - 1].first) != stamp)
            slot = (slot + 1) % SLOTS;
        if (!slots[slot]) {
            survey->files[survey->file_count++] =
                (struct survey_file){.first = place, .holding = holdings_find(holdings, stamp)};
            slots[slot] = (uint8_t)survey->file_count;
        }
        survey->file_of[i] = slots[slot] - 1;
    }
}

static void open_files(struct survey *survey, struct holdings *holdings, int control)
{
    struct survey_file *missing[SURVEY_CAPACITY];
    size_t count = 0;
    for (size_t i = 0; i < survey->file_count; i++) {
        if (!survey->files[i].holding && is_understood(survey->files[i].first))
            missing[count++] = &survey->files[i];
    }
    for (size_t done = 0; done < count;) {
        struct batchfs_paths paths = {.count = (uint32_t)(count - done)};
        for (size_t i = done; i < count; i++)
            paths.files[i - done] = missing[i]->first->file;
        if (ioctl(control, BATCHFS_GET_PATHS, &paths) < 0 || paths.count == 0)
            return;
        const char *path = paths.paths;
        for (size_t i = 0; i < paths.count && done < count; i++, path += strlen(path) + 1) {
            struct survey_file *file = missing[done++];
            file->holding = holdings_open(holdings, holding_stamp(file->first), path);
        }
    }
}

static void drop_unreadable(struct survey *survey)
{
    uint32_t kept = 0;
    for (size_t i = 0; i < survey->answer.count; i++) {
        const struct holding *holding = survey->files[survey->file_of[i]].holding;
        if (holding && !holding->is_refused && is_understood(&survey->answer.places[i]))
            keep(survey, &kept, i);
    }
    survey->answer.count = kept;
}

static bool study_answer(struct survey *survey, struct holdings *holdings, int control)
{
    struct batchfs_places *answer = &survey->answer;
    if (answer->end <= answer->start || answer->count > SURVEY_CAPACITY) {
        survey_end(survey);
        return false;
    }
    drop_short_runs(survey);
    bool has_many = answer->count >= MANY_PLACES;
    find_files(survey, holdings);
    open_files(survey, holdings, control);
    drop_unreadable(survey);
    survey->was_refused = has_many && answer->count == 0;
    drop_short_runs(survey);
    return true;
}

bool survey_take(struct survey *survey, struct holdings *holdings, int control, uint64_t start)
{
    survey->answer.start = start;
    if (ioctl(control, BATCHFS_GET_PLACES, &survey->answer) < 0)
        survey->answer.end = 0;
    return study_answer(survey, holdings, control);
}

bool survey_adopt(struct survey *survey, struct holdings *holdings, int control,
                  const struct batchfs_send *sent)
{
    struct batchfs_places *answer = &survey->answer;
    size_t header_size = offsetof(struct batchfs_places, places);
    memcpy(answer, sent->data, header_size);
    memcpy(answer->places, sent->data + header_size,
           MIN(answer->count, SURVEY_CAPACITY) * sizeof(*answer->places));
    return study_answer(survey, holdings, control);
}

bool survey_prove(struct survey *survey)
{
    bool is_sound = true;
    for (size_t i = 0; i < survey->file_count; i++) {
        struct survey_file *file = &survey->files[i];
        if (file->is_unproved && !holding_prove(file->holding))
            is_sound = false;
        file->is_unproved = false;
    }
    return is_sound;
}

void survey_end(struct survey *survey)
{
    for (size_t i = 0; i < survey->file_count; i++) {
        if (survey->files[i].holding)
            holding_unpin(survey->files[i].holding);
    }
    survey->file_count = 0;
    memset(&survey->answer, 0, offsetof(struct batchfs_places, places));
}
