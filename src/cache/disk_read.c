/* As with local files: from the mapping while that does not wait, and otherwise many reads at once.
 */
#include "base/counters.h"
#include "base/lock.h"
#include "base/log.h"
#include "cache/disk_state.h"
#include "io/fault_probe.h"
#include "io/file_read.h"
#include "io/multicopy.h"
#include "io/sigbus.h"

#define SCRATCH_BYTES (4 * MIB)

enum {
    ASYNC_COUNTDOWN = 2048,
};

struct mapped_reads {
    const char *mapping;
    struct disk_read *reads;
    size_t count;
    volatile size_t done; /* read after a bus error */
    bool waited;
};

static const char *chunks_of(const struct mapped_reads *mapped, const struct disk_read *read)
{
    return mapped->mapping + read->offset + chunks_start(&read->range);
}

/* Small samples are first brought close together, several at once, since one at a time would wait
 * on memory for each. Returns how many it read. */
static size_t read_step(const struct mapped_reads *mapped, struct disk_read *reads, size_t count)
{
    char near[MULTICOPY_LANES][MULTICOPY_STEP];
    struct multicopy multicopy = {0};
    size_t taken = 0;
    for (; taken < MIN(count, (size_t)MULTICOPY_LANES) && reads[taken].destination &&
           chunks_span(&reads[taken].range) <= MULTICOPY_STEP;
         taken++)
        multicopy_step(&multicopy, chunks_of(mapped, &reads[taken]), near[taken],
                       chunks_span(&reads[taken].range));
    multicopy_flush(&multicopy);
    for (size_t i = 0; i < MAX(taken, 1); i++)
        reads[i].is_valid =
            chunks_decode(&reads[i].range, taken > 0 ? near[i] : chunks_of(mapped, &reads[i]),
                          reads[i].destination);
    return MAX(taken, 1);
}

static void read_until_cold(void *context)
{
    struct mapped_reads *mapped = context;
    struct fault_probe probe = fault_probe_start();
    while (mapped->done < mapped->count && mapped->reads[mapped->done].destination &&
           !mapped->waited) {
        mapped->done +=
            read_step(mapped, mapped->reads + mapped->done, mapped->count - mapped->done);
        mapped->waited = fault_probe_step(&probe);
    }
    if (!mapped->waited)
        mapped->done = mapped->count;
}

/* Returns how many it took. What could not be read is zeroes, or older chunks, and fails its hash.
 */
static size_t read_cold(struct disk *disk, struct disk_read *reads, size_t count)
{
    struct open_file file = {.fd = disk->file.fd};
    struct file_read file_reads[FILE_READ_GROUP_LIMIT];
    size_t starts[FILE_READ_GROUP_LIMIT + 1] = {0};
    size_t taken = 0;
    for (; taken < MIN(count, COUNT_OF(file_reads)) && starts[taken] < SCRATCH_BYTES; taken++)
        starts[taken + 1] =
            starts[taken] + (reads[taken].destination ? chunks_span(&reads[taken].range) : 0);
    AUTO(free) char *scratch = calloc(starts[taken] + 1, 1);
    if (!scratch)
        return taken;
    for (size_t i = 0; i < taken; i++)
        file_reads[i] = (struct file_read){
            .file = &file,
            .offset = reads[i].offset + chunks_start(&reads[i].range),
            .destination = reads[i].destination ? scratch + starts[i] : NULL,
            .size = chunks_span(&reads[i].range),
        };
    read_uring(file_reads, taken, disk->engine);
    for (size_t i = 0; i < taken && reads[i].destination; i++) {
        reads[i].is_valid =
            chunks_decode(&reads[i].range, scratch + starts[i], reads[i].destination);
        disk->async_countdown_left--;
    }
    return taken;
}

/* A record that has only been evicted meanwhile is no longer in the table. */
static void note_damage(struct disk *disk, const struct disk_read *read)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    LOCKED(&disk->mutex);
    if (u64_map_find(&disk->offsets, read->slot) != read->offset)
        return;
    u64_map_remove(&disk->offsets, read->slot);
    counters_add(COUNTER_DAMAGED_RECORDS, 1);
    if (!atomic_flag_test_and_set(&said))
        log_line("cache %s: a record is damaged, and is fetched again", disk->file.path);
}

void disk_read(struct disk *disk, struct disk_read *reads, size_t count)
{
    struct mapped_reads mapped = {.mapping = disk->mapping, .reads = reads, .count = count};
    if (count > 0 && disk->mapping && !disk_is_cold(disk))
        sigbus_run(read_until_cold, &mapped);
    if (mapped.waited)
        disk->async_countdown_left = ASYNC_COUNTDOWN;
    for (size_t done = mapped.done; done < count;)
        done += read_cold(disk, reads + done, count - done);
    for (size_t i = 0; i < count && reads[i].destination; i++) {
        if (!reads[i].is_valid)
            note_damage(disk, &reads[i]);
    }
}

bool disk_is_cold(const struct disk *disk)
{
    return disk->async_countdown_left > 0;
}
