/* A hash table from keys that are hashes already, and never 0. A zeroed struct is an empty one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct u64_map {
    struct key_slot {
        uint64_t key;
        uint64_t value;
    } * slots;
    size_t mask;
    size_t count;
};

/* 0 when the key is absent. */
uint64_t u64_map_find(const struct u64_map *table, uint64_t key);

int u64_map_set(struct u64_map *table, uint64_t key, uint64_t value);
void u64_map_remove(struct u64_map *table, uint64_t key);
void u64_map_release(struct u64_map *table);

static inline void cleanup_u64_map_release(struct u64_map *table)
{
    u64_map_release(table);
}
