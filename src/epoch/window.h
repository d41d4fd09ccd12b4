/* Has the blocks of a windowed order fetched just before their first use, and held in the cache
 * until their last. It only guides the cache: a sample whose block is not held is an ordinary miss.
 * Any thread may call these. */
#pragma once

#include "epoch/order.h"

struct window;

/* Fails with -EINVAL if the tiers cannot hold this rank's part of the window. `dataset` and `order`
 * must outlive it. */
int window_create(struct dataset *dataset, const struct order *order, struct window **window,
                  struct error *error);
void window_free(struct window *window);

/* A reader that goes through some of the rank's samples. The fields are private. */
struct window_cursor {
    struct window *window;
    uint64_t scheduled; /* the first sample whose block it has not asked for */
    uint64_t past;
    uint64_t length;
};

/* For the samples from `first` to before `past`. A window that is idle lets all of its blocks go
 * once its last cursor has ended, or another window needs the room. */
void window_cursor_start(struct window_cursor *cursor, struct window *window, uint64_t first,
                         uint64_t past);
void window_cursor_end(struct window_cursor *cursor);

/* Says that the samples from `first` to before `past` are about to be read. It starts on their
 * blocks and on some that follow, and waits only for a disk tier that has fallen behind. */
void window_cursor_expect(struct window_cursor *cursor, uint64_t first, uint64_t past);

/* Says that a sample of the block with this number has been read. Returns whether that made room
 * for more. */
bool window_note_read(struct window *window, uint64_t block);
