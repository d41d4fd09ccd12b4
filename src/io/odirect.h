/* Reads past the page cache, with O_DIRECT, into buffers from which later reads take their bytes.
 * For data that the page cache cannot keep, that saves filling and reclaiming its pages, which is
 * most of the work. It needs io_uring, and only ever offers bytes: what it lacks is read the usual
 * way. Any thread may call these, and one at a time for each buffer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct odirect;
struct odirect_buffer;

/* Bytes of a file, as it was when it had this stamp. */
struct odirect_range {
    uint32_t object;
    uint32_t size;
    uint64_t stamp;
    uint64_t offset;
};

/* NULL if there is no memory, or no io_uring. */
struct odirect *odirect_create(void);

/* Every buffer must have been released. It takes NULL. */
void odirect_free(struct odirect *odirect);

/* Frees the spare buffers, and keeps none from now on. */
void odirect_shrink(struct odirect *odirect);

/* Sees to it that the range is read from `fd`, which has O_DIRECT, unless some buffer has it
 * already. `*buffer` starts as NULL. Returns false if there is no room. */
bool odirect_add(struct odirect *odirect, struct odirect_buffer **buffer, int fd,
                 struct odirect_range range);

/* Starts on what has been added, whose descriptors may then be closed. It takes NULL. */
void odirect_start(struct odirect_buffer *buffer);

/* Waits for the disk to finish with the buffer, and withdraws its bytes. It takes NULL. */
void odirect_release(struct odirect_buffer *buffer);

/* Waits for the range if buffers have it, and returns whether all of it was copied. The bytes count
 * only if the file still has the stamp afterwards. */
bool odirect_copy(struct odirect *odirect, struct odirect_range range, char *destination);
