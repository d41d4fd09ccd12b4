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

static uint64_t chunk_hash(uint64_t key, uint32_t chunk, const char *content, size_t size)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    return hash_bytes(content, size) ^ (key + chunk * odd);
}

void chunks_encode(uint64_t key, const char *content, uint32_t size, char *stored)
{
    for (uint32_t chunk = 0, done = 0; done < size; chunk++, done += CHUNK_CONTENT_SIZE) {
        size_t length = MIN(size - done, (uint32_t)CHUNK_CONTENT_SIZE);
        uint64_t hash = chunk_hash(key, chunk, content + done, length);
        copy_bytes(mempcpy(stored, &hash, sizeof(hash)), content + done, length);
        stored += sizeof(hash) + length;
    }
}

/* A processor has only so many lines on their way, and asking for more makes it wait. */
static void prefetch_half(const char *chunk, size_t half)
{
    for (size_t done = 0; chunk && done < CHUNK_STORED_SIZE / 2; done += 64)
        __builtin_prefetch(chunk + half * CHUNK_STORED_SIZE / 2 + done, 0, 2);
}

bool chunks_decode_ahead(const struct chunk_range *range, const char *chunks, char *destination,
                         const char *later)
{
    uint32_t end = range->skipped + range->size;
    for (uint32_t chunk = range->skipped / CHUNK_CONTENT_SIZE; chunk * CHUNK_CONTENT_SIZE < end;
         chunk++, chunks += CHUNK_STORED_SIZE) {
        uint32_t start = chunk * CHUNK_CONTENT_SIZE;
        uint32_t length = MIN(range->record_size - start, (uint32_t)CHUNK_CONTENT_SIZE);
        uint32_t from = MAX(start, range->skipped);
        uint32_t size = MIN(start + length, end) - from;

        char partial[CHUNK_CONTENT_SIZE];
        char *copy = size == length ? destination : partial;
        uint64_t hash;
        memcpy(&hash, chunks, sizeof(hash));
        prefetch_half(later, 0);
        copy_bytes(copy, chunks + sizeof(hash), length);
        prefetch_half(later, 1);
        if (hash != chunk_hash(range->key, chunk, copy, length))
            return false;
        if (copy == partial)
            copy_bytes(destination, partial + (from - start), size);
        destination += size;
    }
    return true;
}

bool chunks_decode(const struct chunk_range *range, const char *chunks, char *destination)
{
    return chunks_decode_ahead(range, chunks, destination, NULL);
}
