#include "cli/doctor/sample_list.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/number.h"
#include "base/path.h"
#include "cli/control_file.h"

#define LIST_PATH RESERVED_NAME "/list0"

enum {
    CHUNK_SIZE = 3 * PATH_LIMIT, /* so that one holds a whole name, wherever it starts */
    CHUNK_COUNT = 2048,
};

static uint64_t random_below(uint64_t *state, uint64_t limit)
{
    *state = hash_bytes(state, sizeof(*state));
    return *state % limit;
}

static int read_chunks(int list, uint64_t size, uint64_t *random, struct buffer *text)
{
    uint64_t stride = size / CHUNK_COUNT;
    for (uint64_t i = 0; i < CHUNK_COUNT; i++) {
        char chunk[CHUNK_SIZE];
        uint64_t offset = i * stride + random_below(random, stride - CHUNK_SIZE + 1);
        ssize_t count = file_read_at(list, chunk, sizeof(chunk), offset);
        TRY((int)count);
        const char *first_end = memchr(chunk, '\0', (size_t)count);
        const char *last_end = memrchr(chunk, '\0', (size_t)count);
        if (first_end)
            TRY(buffer_append(text, first_end + 1, (size_t)(last_end - first_end)));
    }
    return 0;
}

static int read_list(int list, uint64_t *random, struct buffer *text)
{
    struct stat status;
    if (fstat(list, &status) < 0)
        return -errno;
    if (status.st_size > CHUNK_COUNT * CHUNK_SIZE)
        return read_chunks(list, (uint64_t)status.st_size, random, text);
    return file_read_all(list, text, CHUNK_COUNT * CHUNK_SIZE);
}

static int shuffle(struct sample_list *names, uint64_t *random)
{
    for (struct slice rest = buffer_slice(&names->text); slice_contains(rest, '\0');) {
        uint32_t start = (uint32_t)(slice_split(&rest, '\0').data - names->text.data);
        TRY(buffer_append(&names->starts, &start, sizeof(start)));
        uint32_t *starts = (uint32_t *)names->starts.data;
        uint64_t other = random_below(random, names->count + 1);
        starts[names->count++] = starts[other];
        starts[other] = start;
    }
    return 0;
}

int sample_list_choose(const char *mountpoint, struct sample_list *names, struct error *error)
{
    AUTO(close) int list = control_file_open(mountpoint, LIST_PATH, error);
    TRY(list);
    /* Another order each time, or a second run would find its samples cached by the first. */
    uint64_t random = (uint64_t)clock_us();
    int result = read_list(list, &random, &names->text);
    if (result == 0)
        result = shuffle(names, &random);
    if (result < 0)
        return error_system(error, result, "%s/" LIST_PATH, mountpoint);
    if (names->count == 0)
        return error_set(error, -ENOENT, "%s: has no files to read", mountpoint);
    return 0;
}

void sample_list_release(struct sample_list *names)
{
    buffer_release(&names->text);
    buffer_release(&names->starts);
}
