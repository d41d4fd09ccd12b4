/* A merge sort: sorted runs lie end to end in one spill, and a heap merges them in a single pass
 * over its mapping. A record is two 16-bit sizes, then its key and its value. */
#include "base/extsort.h"

#include <errno.h>

#include "base/number.h"
#include "base/tmp_array.h"

struct record_sizes {
    uint16_t key;
    uint16_t value;
};

struct run {
    uint64_t position;
    uint64_t end;
};

struct sorter {
    size_t run_bytes;
    struct buffer records; /* the run being gathered */
    struct buffer starts;  /* a uint32_t for each of its records */
    struct buffer runs;    /* struct run; a heap once finished */
    struct spill spill;
};

static struct sorter_record record_at(const char *start)
{
    struct record_sizes sizes;
    memcpy(&sizes, start, sizeof(sizes));
    const char *key = start + sizeof(sizes);
    return (struct sorter_record){{key, sizes.key}, {key + sizes.key, sizes.value}};
}

static size_t record_size(struct sorter_record record)
{
    return sizeof(struct record_sizes) + record.key.size + record.value.size;
}

/* Among equal keys the earlier record lies at the lower address, in a run and across runs. */
static int compare_records(const char *a, const char *b)
{
    int order = text_compare(record_at(a).key, record_at(b).key);
    return order != 0 ? order : COMPARE(a, b);
}

static int compare_starts(const void *a, const void *b, void *records)
{
    return compare_records((char *)records + *(const uint32_t *)a,
                           (char *)records + *(const uint32_t *)b);
}

static int write_run(struct sorter *sorter)
{
    uint32_t *starts = (uint32_t *)sorter->starts.data;
    size_t count = sorter->starts.size / sizeof(*starts);
    if (count == 0)
        return 0;
    size_t ordered = 1;
    while (ordered < count &&
           compare_starts(&starts[ordered - 1], &starts[ordered], sorter->records.data) < 0)
        ordered++;
    if (ordered < count)
        qsort_r(starts, count, sizeof(*starts), compare_starts, sorter->records.data);

    struct run run = {sorter->spill.size, sorter->spill.size + sorter->records.size};
    for (size_t i = 0; i < count; i++) {
        const char *start = sorter->records.data + starts[i];
        TRY(spill_append(&sorter->spill, start, record_size(record_at(start))));
    }
    sorter->records.size = 0;
    sorter->starts.size = 0;
    return buffer_append(&sorter->runs, &run, sizeof(run));
}

static bool run_is_before(const struct sorter *sorter, const struct run *a, const struct run *b)
{
    return compare_records(sorter->spill.data + a->position, sorter->spill.data + b->position) < 0;
}

static void sift_down(struct sorter *sorter, size_t parent)
{
    struct run *runs = (struct run *)sorter->runs.data;
    size_t count = sorter->runs.size / sizeof(*runs);
    for (size_t child = 2 * parent + 1; child < count; child = 2 * parent + 1) {
        if (child + 1 < count && run_is_before(sorter, &runs[child + 1], &runs[child]))
            child++;
        if (run_is_before(sorter, &runs[parent], &runs[child]))
            return;
        struct run moved = runs[parent];
        runs[parent] = runs[child];
        runs[child] = moved;
        parent = child;
    }
}

int sorter_create(const char *directory, size_t run_bytes, struct sorter **sorter)
{
    AUTO(sorter_free) struct sorter *created = calloc(1, sizeof(*created));
    if (!created)
        return -ENOMEM;
    created->run_bytes = run_bytes;
    TRY(spill_open(&created->spill, directory));
    *sorter = TAKE(created);
    return 0;
}

void sorter_free(struct sorter *sorter)
{
    if (!sorter)
        return;
    buffer_release(&sorter->records);
    buffer_release(&sorter->starts);
    buffer_release(&sorter->runs);
    spill_close(&sorter->spill);
    free(sorter);
}

int sorter_add(struct sorter *sorter, struct text key, struct text value)
{
    if (key.size > UINT16_MAX || value.size > UINT16_MAX)
        return -E2BIG;
    if (sorter->records.size + record_size((struct sorter_record){key, value}) > sorter->run_bytes)
        TRY(write_run(sorter));

    uint32_t start = (uint32_t)sorter->records.size;
    struct record_sizes sizes = {(uint16_t)key.size, (uint16_t)value.size};
    TRY(buffer_append(&sorter->starts, &start, sizeof(start)));
    TRY(buffer_append(&sorter->records, &sizes, sizeof(sizes)));
    TRY(buffer_append(&sorter->records, key.data, key.size));
    return buffer_append(&sorter->records, value.data, value.size);
}

int sorter_finish(struct sorter *sorter)
{
    TRY(write_run(sorter));
    buffer_release(&sorter->records);
    buffer_release(&sorter->starts);
    TRY(spill_map(&sorter->spill));
    for (size_t i = sorter->runs.size / sizeof(struct run); i-- > 0;)
        sift_down(sorter, i);
    return 0;
}

bool sorter_next(struct sorter *sorter, struct sorter_record *record)
{
    if (sorter->runs.size == 0)
        return false;
    struct run *runs = (struct run *)sorter->runs.data;
    *record = record_at(sorter->spill.data + runs[0].position);
    runs[0].position += record_size(*record);
    if (runs[0].position == runs[0].end) {
        sorter->runs.size -= sizeof(*runs);
        runs[0] = runs[sorter->runs.size / sizeof(*runs)];
    }
    sift_down(sorter, 0);
    return true;
}
