#include "cache/chunk_checksum.h"

#include "../support.h"

enum {
    SIZE = 3 * CHUNK_CONTENT_SIZE + 100,
    KEY = 7,
};

static char content[SIZE];
static char stored[4 * CHUNK_STORED_SIZE];
static char received[SIZE];

static bool decode(struct chunk_range range)
{
    return chunks_decode(&range, stored + chunks_start(&range), received);
}

START_TEST(any_range_comes_back)
{
    fill_randomly(content, SIZE);
    for (int i = 0; i < 1000; i++) {
        uint32_t size =
            i < 4 ? (uint32_t)i * CHUNK_CONTENT_SIZE + (i == 0) : 1 + random_below(SIZE);
        uint32_t skipped = random_below(size);
        struct chunk_range range = {KEY, size, skipped, 1 + random_below(size - skipped)};
        chunks_encode(KEY, content, size, stored);
        ck_assert(decode(range));
        ck_assert_mem_eq(received, content + skipped, range.size);
        ck_assert_uint_le(chunks_start(&range) + chunks_span(&range), chunks_stored_size(size));
    }
}

START_TEST(every_flipped_byte_is_caught)
{
    fill_randomly(content, SIZE);
    chunks_encode(KEY, content, SIZE, stored);
    for (uint32_t i = 0; i < chunks_stored_size(SIZE); i++) {
        stored[i] ^= 1;
        ck_assert(!decode((struct chunk_range){KEY, SIZE, 0, SIZE}));
        stored[i] ^= 1;
    }
}

START_TEST(valid_chunks_of_another_record_or_position_are_refused)
{
    fill_randomly(content, SIZE);
    chunks_encode(KEY, content, SIZE, stored);
    ck_assert(!decode((struct chunk_range){KEY + 1, SIZE, 0, 1}));
    memcpy(stored, stored + CHUNK_STORED_SIZE, CHUNK_STORED_SIZE);
    ck_assert(!decode((struct chunk_range){KEY, SIZE, 0, 1}));
}

TEST_CASE(chunk_checksum, any_range_comes_back, every_flipped_byte_is_caught,
          valid_chunks_of_another_record_or_position_are_refused)
