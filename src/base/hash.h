/* XXH3. Its values are stored in indexes, so the function never changes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t hash_bytes(const void *data, size_t size);

/* Continues a hash over data that arrives in pieces; the result depends on where they split. */
uint64_t hash_chain(uint64_t previous, const void *data, size_t size);
