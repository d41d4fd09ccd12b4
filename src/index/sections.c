#include "index/sections.h"

#include "base/log.h"
#include "base/number.h"

#define CHECKED_AT_ONCE (32 * MIB)

enum {
    PARTS_AT_ONCE = 128
};

enum part_kind section_run_kind(enum section_run run)
{
    static const enum part_kind kinds[RUN_COUNT] = {
        [RUN_OBJECTS] = PART_OBJECTS,         [RUN_NODES] = PART_NODES,
        [RUN_PACKED_PLACES] = PART_PLACES,    [RUN_LOOSE_PLACES] = PART_PLACES,
        [RUN_DIR_HEADERS] = PART_DIR_HEADERS, [RUN_BLOCKS] = PART_BLOCKS,
    };
    return kinds[run];
}

struct part_positions section_parts(const struct root *root, const struct section *section,
                                    enum section_run run)
{
    struct record_run records = section->runs[run];
    enum part_kind kind = section_run_kind(run);
    if (records.count == 0)
        return (struct part_positions){0};
    return (struct part_positions){
        root_part_at(root, kind, AMOUNT_RECORDS, records.first),
        root_part_at(root, kind, AMOUNT_RECORDS, record_run_end(records) - 1) + 1};
}

static bool run_fits(const struct root *root, const struct section *section, enum section_run run)
{
    struct record_run records = section->runs[run];
    if (!range_fits(records.first, records.count, root->record_counts[section_run_kind(run)]))
        return false;
    if (run == RUN_OBJECTS || records.count == 0)
        return records.count > 0 || run > RUN_NODES;
    struct part_positions parts = section_parts(root, section, run);
    return part_first(root_part(root, parts.first)) == records.first &&
           part_end(root_part(root, parts.end - 1)) == record_run_end(records);
}

/* Wants what lies between the sections' runs of that kind. */
static bool want_between(struct index_wants *wants, enum part_kind kind)
{
    const struct root *root = wants->index->root;
    uint32_t position = 0;
    for (enum section_run run = 0; run < RUN_COUNT; run++) {
        for (size_t i = 0; section_run_kind(run) == kind && i < root_section_count(root); i++) {
            struct record_run records = root_section(root, i)->runs[run];
            if (!run_fits(root, root_section(root, i), run))
                return false;
            if (run == RUN_OBJECTS || records.count == 0)
                continue;
            if (records.first < position)
                return false;
            index_want_records(wants, kind, position, records.first);
            position = record_run_end(records);
        }
    }
    index_want_records(wants, kind, position, UINT32_MAX);
    return true;
}

int sections_load_outside(const struct index *index, struct error *error)
{
    AUTO(index_wants_release) struct index_wants wants = {.index = index};
    for (enum part_kind kind = 0; kind < PART_KIND_COUNT; kind++) {
        if (!want_between(&wants, kind))
            return error_set(error, -EBADMSG, "the index is damaged: a section points outside it");
    }
    return index_load_wanted(&wants, error);
}

uint32_t section_archive_count(const struct index *index, const struct section *section)
{
    struct record_run objects = section->runs[RUN_OBJECTS];
    uint32_t count = 0;
    for (uint32_t number = objects.first; number < record_run_end(objects); number++)
        count += index_container(index, number) == number;
    return count;
}

void section_want(struct index_wants *wants, const struct section *section)
{
    for (enum section_run run = 0; run < RUN_COUNT; run++)
        index_want_records(wants, section_run_kind(run), section->runs[run].first,
                           record_run_end(section->runs[run]));
}

static int check_fetched(const struct index *index, struct part_fetch *fetches, size_t count,
                         struct error *error)
{
    int result = 0;
    index_fetch_parts(index, fetches, count);
    for (size_t i = 0; i < count; i++) {
        if (result == 0)
            result = part_fetch_result(&fetches[i], error);
        part_fetch_release(&fetches[i]);
    }
    return result;
}

int sections_check(const struct index *index, struct error *error)
{
    const struct root *root = index->root;
    size_t end = root_section_count(root) > 0 ? root->kind_starts[PART_KIND_COUNT] : 0;
    for (size_t position = 0; position < end;) {
        log_progress("checking: %zu of %zu parts", position, end);
        struct part_fetch fetches[PARTS_AT_ONCE];
        size_t count = 0;
        for (uint64_t bytes = 0; position < end && count < PARTS_AT_ONCE && bytes < CHECKED_AT_ONCE;
             position++) {
            const struct part *part = root_part(root, position);
            if (bitset_has(&index->loaded_parts, (uint32_t)position))
                continue;
            fetches[count++] = (struct part_fetch){.hash = part->hash, .size = part->size};
            bytes += part->size;
        }
        if (count > 0)
            TRY(check_fetched(index, fetches, count, error));
    }
    return 0;
}
