#include "cache/chunk_checksum.h"

#include <string.h>

#include "base/hash.h"
#include "base/number.h"

/* Seeing that the size is bounded, gcc would copy with a string instruction, which is far slower.
 */
static void copy_bytes(char *to, const char *from, size_t size)
{
    __asm__("" : "+r"(size));
    memcpy(to, from, size);
}

static uint64_t seal(uint64_t key, uint32_t leaf, const char *content, size_t size)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    return hash_bytes(content, size) ^ (key + leaf * odd);
}

void chunks_pack(uint64_t key, const char *content, uint32_t size, char *stored)
{
    for (uint32_t leaf = 0, done = 0; done < size; leaf++, done += CHUNK_CONTENT_SIZE) {
        size_t share = MIN(size - done, (uint32_t)CHUNK_CONTENT_SIZE);
        uint64_t hash = seal(key, leaf, content + done, share);
        copy_bytes(mempcpy(stored, &hash, sizeof(hash)), content + done, share);
        stored += sizeof(hash) + share;
    }
}

bool chunks_unpack(const struct chunk_range *range, const char *leaves, char *destination)
{
    uint32_t end = range->skipped + range->size;
    for (uint32_t leaf = range->skipped / CHUNK_CONTENT_SIZE; leaf * CHUNK_CONTENT_SIZE < end;
         leaf++, leaves += CHUNK_STORED_SIZE) {
        uint32_t start = leaf * CHUNK_CONTENT_SIZE;
        uint32_t share = MIN(range->record_size - start, (uint32_t)CHUNK_CONTENT_SIZE);
        uint32_t from = MAX(start, range->skipped);
        uint32_t size = MIN(start + share, end) - from;

        char partial[CHUNK_CONTENT_SIZE];
        char *copy = size == share ? destination : partial;
        uint64_t hash;
        memcpy(&hash, leaves, sizeof(hash));
        copy_bytes(copy, leaves + sizeof(hash), share);
        if (hash != seal(range->key, leaf, copy, share))
            return false;
        if (copy == partial)
            copy_bytes(destination, partial + (from - start), size);
        destination += size;
    }
    return true;
}
