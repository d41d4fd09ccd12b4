#include "client/extent_list.h"

#include <string.h>

/* A run of places that splits a read of the stream in two must save more than a round trip. */
#define SHORTEST_RUN (64 * KIB)

enum {
    SLOTS = 512,
    MANY_PLACES = 16,
};

_Static_assert(EXTENT_LIST_CAPACITY < UINT8_MAX, "a byte holds a file's position, plus one");

static bool is_understood(const struct batchfs_place *place)
{
    if (place->kind == BATCHFS_PLACE_CACHE)
        return range_fits(place->skipped, place->size, place->record_size);
    return place->kind == BATCHFS_PLACE_SOURCE && place->proof != 0;
}

static void keep(struct extent_list *extent_list, uint32_t *kept, size_t position)
{
    extent_list->file_of[*kept] = extent_list->file_of[position];
    extent_list->answer.places[(*kept)++] = extent_list->answer.places[position];
}

static void drop_short_runs(struct extent_list *extent_list)
{
    struct batchfs_places *answer = &extent_list->answer;
    uint32_t kept = 0;
    for (size_t first = 0, past = 0; first < answer->count; first = past) {
        uint64_t start = answer->places[first].stream_offset;
        uint64_t end = start;
        for (; past < answer->count && answer->places[past].stream_offset == end; past++)
            end += answer->places[past].size;
        bool is_all = first == 0 && past == answer->count && end == answer->end;
        for (size_t i = first; i < past && (is_all || end - start >= SHORTEST_RUN); i++)
            keep(extent_list, &kept, i);
    }
    answer->count = kept;
}

static void find_files(struct extent_list *extent_list, struct open_files *open_files)
{
    uint8_t slots[SLOTS] = {0};
    for (size_t i = 0; i < extent_list->answer.count; i++) {
        const struct batchfs_place *place = &extent_list->answer.places[i];
        uint64_t stamp = held_file_stamp(place);
        size_t slot = stamp % SLOTS;
        while (slots[slot] && held_file_stamp(extent_list->files[slots[slot] - 1].first) != stamp)
            slot = (slot + 1) % SLOTS;
        if (!slots[slot]) {
            extent_list->files[extent_list->file_count++] = (struct extent_list_file){
                .first = place, .held_file = open_files_find(open_files, stamp)};
            slots[slot] = (uint8_t)extent_list->file_count;
        }
        extent_list->file_of[i] = slots[slot] - 1;
    }
}

static void open_place_files(struct extent_list *extent_list, struct open_files *open_files,
                             int control)
{
    struct extent_list_file *missing[EXTENT_LIST_CAPACITY];
    size_t count = 0;
    for (size_t i = 0; i < extent_list->file_count; i++) {
        if (!extent_list->files[i].held_file && is_understood(extent_list->files[i].first))
            missing[count++] = &extent_list->files[i];
    }
    for (size_t done = 0; done < count;) {
        struct batchfs_paths paths = {.count = (uint32_t)(count - done)};
        for (size_t i = done; i < count; i++)
            paths.files[i - done] = missing[i]->first->file;
        if (ioctl(control, BATCHFS_GET_PATHS, &paths) < 0 || paths.count == 0)
            return;
        const char *path = paths.paths;
        for (size_t i = 0; i < paths.count && done < count; i++, path += strlen(path) + 1) {
            struct extent_list_file *file = missing[done++];
            file->held_file = open_files_open(open_files, held_file_stamp(file->first), path);
        }
    }
}

static void drop_unreadable(struct extent_list *extent_list)
{
    uint32_t kept = 0;
    for (size_t i = 0; i < extent_list->answer.count; i++) {
        const struct held_file *held_file = extent_list->files[extent_list->file_of[i]].held_file;
        if (held_file && !held_file->is_refused && is_understood(&extent_list->answer.places[i]))
            keep(extent_list, &kept, i);
    }
    extent_list->answer.count = kept;
}

static bool study_answer(struct extent_list *extent_list, struct open_files *open_files,
                         int control)
{
    struct batchfs_places *answer = &extent_list->answer;
    if (answer->end <= answer->start || answer->count > EXTENT_LIST_CAPACITY) {
        extent_list_end(extent_list);
        return false;
    }
    drop_short_runs(extent_list);
    bool has_many = answer->count >= MANY_PLACES;
    find_files(extent_list, open_files);
    open_place_files(extent_list, open_files, control);
    drop_unreadable(extent_list);
    extent_list->was_refused = has_many && answer->count == 0;
    drop_short_runs(extent_list);
    return true;
}

bool extent_list_take(struct extent_list *extent_list, struct open_files *open_files, int control,
                      uint64_t start)
{
    extent_list->answer.start = start;
    if (ioctl(control, BATCHFS_GET_PLACES, &extent_list->answer) < 0)
        extent_list->answer.end = 0;
    return study_answer(extent_list, open_files, control);
}

bool extent_list_adopt(struct extent_list *extent_list, struct open_files *open_files, int control,
                       const struct batchfs_send *sent)
{
    struct batchfs_places *answer = &extent_list->answer;
    size_t header_size = offsetof(struct batchfs_places, places);
    memcpy(answer, sent->data, header_size);
    memcpy(answer->places, sent->data + header_size,
           MIN(answer->count, EXTENT_LIST_CAPACITY) * sizeof(*answer->places));
    return study_answer(extent_list, open_files, control);
}

bool extent_list_prove(struct extent_list *extent_list)
{
    bool is_valid = true;
    for (size_t i = 0; i < extent_list->file_count; i++) {
        struct extent_list_file *file = &extent_list->files[i];
        if (file->is_unproved && !held_file_prove(file->held_file))
            is_valid = false;
        file->is_unproved = false;
    }
    return is_valid;
}

void extent_list_end(struct extent_list *extent_list)
{
    for (size_t i = 0; i < extent_list->file_count; i++) {
        if (extent_list->files[i].held_file)
            held_file_unpin(extent_list->files[i].held_file);
    }
    extent_list->file_count = 0;
    memset(&extent_list->answer, 0, offsetof(struct batchfs_places, places));
}
