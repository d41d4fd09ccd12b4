/* A hash table from keys that are hashes already, and never 0. A zeroed struct is an empty one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct key_table {
    struct key_slot {
        uint64_t key;
        uint64_t value;
    } * slots;
    size_t mask;
    size_t count;
};

/* 0 when the key is absent. */
uint64_t key_table_find(const struct key_table *table, uint64_t key);

int key_table_set(struct key_table *table, uint64_t key, uint64_t value);
void key_table_remove(struct key_table *table, uint64_t key);
void key_table_release(struct key_table *table);

static inline void cleanup_key_table_release(struct key_table *table)
{
    key_table_release(table);
}
