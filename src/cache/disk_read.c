/* As with local files: from the mapping while that does not wait, and otherwise many reads at once.
 */
#include "base/counters.h"
#include "base/guard.h"
#include "base/lock.h"
#include "base/log.h"
#include "cache/disk_state.h"
#include "source/transfer.h"
#include "source/wait_watch.h"

#define SCRATCH_BYTES (4 * MIB)

enum {
    COLD_SPELL = 2048,
    LINE = 64,
    WARMED_BYTES = 16 * 1024,
};

struct mapped_reads {
    const char *mapping;
    struct disk_read *reads;
    size_t count;
    volatile size_t done; /* read after a bus error */
    bool waited;
};

static const char *leaves_of(const struct mapped_reads *mapped, const struct disk_read *read)
{
    return mapped->mapping + read->offset + leaves_start(&read->range);
}

/* The next sample's cache misses overlap with hashing this one. */
static void warm(const struct mapped_reads *mapped, const struct disk_read *read)
{
    const char *leaves = leaves_of(mapped, read);
    size_t span = MIN(leaves_span(&read->range), (uint32_t)WARMED_BYTES);
    for (size_t offset = 0; offset < span; offset += LINE)
        __builtin_prefetch(leaves + offset, 0, 2);
}

static void read_until_cold(void *context)
{
    struct mapped_reads *mapped = context;
    struct wait_watch watch = wait_watch_start();
    for (size_t i = 0; i < mapped->count && mapped->reads[i].destination && !mapped->waited; i++) {
        struct disk_read *read = &mapped->reads[i];
        if (i + 1 < mapped->count)
            warm(mapped, read + 1);
        read->is_sound = leaves_unpack(&read->range, leaves_of(mapped, read), read->destination);
        mapped->done = i + 1;
        mapped->waited = wait_watch_step(&watch);
    }
    if (!mapped->waited)
        mapped->done = mapped->count;
}

/* Returns how many it took. What could not be read is zeroes, or older leaves, and fails its hash.
 */
static size_t read_cold(struct disk *disk, struct disk_read *reads, size_t count)
{
    struct open_file file = {.fd = disk->file.fd};
    struct transfer transfers[TRANSFER_GROUP_LIMIT];
    size_t starts[TRANSFER_GROUP_LIMIT + 1] = {0};
    size_t taken = 0;
    for (; taken < MIN(count, COUNT_OF(transfers)) && starts[taken] < SCRATCH_BYTES; taken++)
        starts[taken + 1] =
            starts[taken] + (reads[taken].destination ? leaves_span(&reads[taken].range) : 0);
    AUTO(free) char *scratch = calloc(starts[taken] + 1, 1);
    if (!scratch)
        return taken;
    for (size_t i = 0; i < taken; i++)
        transfers[i] = (struct transfer){
            .file = &file,
            .offset = reads[i].offset + leaves_start(&reads[i].range),
            .destination = reads[i].destination ? scratch + starts[i] : NULL,
            .size = leaves_span(&reads[i].range),
        };
    transfer_cold(transfers, taken, disk->engine);
    for (size_t i = 0; i < taken && reads[i].destination; i++) {
        reads[i].is_sound =
            leaves_unpack(&reads[i].range, scratch + starts[i], reads[i].destination);
        disk->cold_spell_left--;
    }
    return taken;
}

/* A record that has only been evicted meanwhile is no longer in the table. */
static void note_damage(struct disk *disk, const struct disk_read *read)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    LOCKED(&disk->mutex);
    if (key_table_find(&disk->offsets, read->slot) != read->offset)
        return;
    key_table_remove(&disk->offsets, read->slot);
    counters_add(COUNTER_DAMAGED_RECORDS, 1);
    if (!atomic_flag_test_and_set(&said))
        log_line("cache %s: a record is damaged, and is fetched again", disk->file.path);
}

void disk_read(struct disk *disk, struct disk_read *reads, size_t count)
{
    struct mapped_reads mapped = {.mapping = disk->mapping, .reads = reads, .count = count};
    if (count > 0 && disk->mapping && !disk_is_cold(disk))
        guard_run(read_until_cold, &mapped);
    if (mapped.waited)
        disk->cold_spell_left = COLD_SPELL;
    for (size_t done = mapped.done; done < count;)
        done += read_cold(disk, reads + done, count - done);
    for (size_t i = 0; i < count && reads[i].destination; i++) {
        if (!reads[i].is_sound)
            note_damage(disk, &reads[i]);
    }
}

bool disk_is_cold(const struct disk *disk)
{
    return disk->cold_spell_left > 0;
}
