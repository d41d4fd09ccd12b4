/* A stretch of a stream, and those of its places that are worth reading directly, with their files
 * open and pinned. */
#pragma once

#include "base/number.h"
#include "client/open_files.h"

#define SURVEY_CAPACITY COUNT_OF(((struct batchfs_places *)NULL)->places)

struct survey_file {
    const struct batchfs_place *first; /* only while the survey is being taken */
    struct holding *holding;
    bool is_unproved; /* it has been read since its stamp was last compared */
};

struct survey {
    struct batchfs_places answer;
    uint8_t file_of[SURVEY_CAPACITY]; /* for each place, a position in `files` */
    bool was_refused;                 /* it had many places, and none of their files could be had */
    size_t file_count;
    struct survey_file files[SURVEY_CAPACITY];
};

/* `survey` is zeroed or ended. Returns false if the mount gives no answer. */
bool survey_take(struct survey *survey, struct holdings *holdings, int control, uint64_t start);

/* The same for the answer that BATCHFS_SEND_PLACES gave. */
bool survey_adopt(struct survey *survey, struct holdings *holdings, int control,
                  const struct batchfs_send *sent);

/* Whether every file that was read since the last call is unchanged. */
bool survey_prove(struct survey *survey);

/* Unpins the files, and leaves a survey that covers nothing. */
void survey_end(struct survey *survey);
