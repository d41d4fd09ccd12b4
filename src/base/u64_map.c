#include "base/u64_map.h"

#include <errno.h>

#include "base/cleanup.h"

enum {
    FIRST_SLOTS = 1024
};

static struct key_slot *find_slot(const struct u64_map *table, uint64_t key)
{
    size_t at = key & table->mask;
    while (table->slots[at].key != key && table->slots[at].key != 0)
        at = (at + 1) & table->mask;
    return &table->slots[at];
}

uint64_t u64_map_find(const struct u64_map *table, uint64_t key)
{
    return table->count > 0 ? find_slot(table, key)->value : 0;
}

static int grow(struct u64_map *table)
{
    size_t old_count = table->slots ? table->mask + 1 : 0;
    size_t count = table->slots ? 2 * old_count : FIRST_SLOTS;
    struct u64_map larger = {calloc(count, sizeof(struct key_slot)), count - 1, table->count};
    if (!larger.slots)
        return -ENOMEM;
    for (size_t i = 0; i < old_count; i++) {
        if (table->slots[i].key != 0)
            *find_slot(&larger, table->slots[i].key) = table->slots[i];
    }
    free(table->slots);
    *table = larger;
    return 0;
}

int u64_map_set(struct u64_map *table, uint64_t key, uint64_t value)
{
    if (!table->slots || table->count >= table->mask / 4 * 3)
        TRY(grow(table));
    struct key_slot *slot = find_slot(table, key);
    table->count += slot->key == 0;
    *slot = (struct key_slot){key, value};
    return 0;
}

/* Later keys that had to pass the hole move back into it. */
void u64_map_remove(struct u64_map *table, uint64_t key)
{
    struct key_slot *slots = table->slots;
    if (table->count == 0 || find_slot(table, key)->key == 0)
        return;
    size_t hole = (size_t)(find_slot(table, key) - slots);
    for (size_t at = (hole + 1) & table->mask; slots[at].key != 0; at = (at + 1) & table->mask) {
        if (((at - slots[at].key) & table->mask) >= ((at - hole) & table->mask)) {
            slots[hole] = slots[at];
            hole = at;
        }
    }
    slots[hole] = (struct key_slot){0};
    table->count--;
}

void u64_map_release(struct u64_map *table)
{
    free(table->slots);
    *table = (struct u64_map){0};
}
