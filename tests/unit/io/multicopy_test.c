#include "io/multicopy.h"

#include "../support.h"

enum {
    MOST_PIECES = 3 * MULTICOPY_LANES,
    LARGEST_PIECE = 2 * MULTICOPY_STEP + 200,
    LINE = 64,
    ROOM = MOST_PIECES * (LARGEST_PIECE + LINE),
};

static char source[ROOM];
static char copied[ROOM];
static char expected[ROOM];

START_TEST(pieces_of_any_size_and_alignment_arrive_and_nothing_else_changes)
{
    const uint32_t bounds[] = {3, 3 * LINE, 5000, LARGEST_PIECE};
    fill_randomly(source, ROOM);
    struct multicopy multicopy = {0};
    for (unsigned round = 0; round < 400; round++) {
        multicopy.bypasses_caches = round / 4 % 2;
        memset(copied, (int)round, ROOM);
        memset(expected, (int)round, ROOM);
        size_t to = 0;
        for (uint32_t left = random_below(MOST_PIECES + 1); left > 0; left--) {
            size_t size = random_below(bounds[random_below(2) ? round % 4 : random_below(4)]);
            /* Some end with the array, where AddressSanitizer sees a read that goes too far. */
            const char *from = source + ROOM - size - (left % 2 ? random_below(ROOM / 2) : 0);
            to += random_below(LINE);
            multicopy_add(&multicopy, from, copied + to, size);
            memcpy(expected + to, from, size);
            to += size;
        }
        multicopy_flush(&multicopy);
        ck_assert_msg(memcmp(copied, expected, ROOM) == 0, "round %u", round);
    }
}

TEST_CASE(multicopy, pieces_of_any_size_and_alignment_arrive_and_nothing_else_changes)
