#include "pack/compare.h"

#include <inttypes.h>

#include "base/log.h"
#include "dataset/scrub.h"

enum {
    MOST_NAMED = 100
};

struct comparison {
    const struct index *source;
    const struct index *pack;
    const struct removals *removals;
    uint64_t removed_count;
    uint64_t differing_count;
};

static struct slice path_of(const struct comparison *comparison, uint32_t number)
{
    return index_path(comparison->source, index_node(comparison->source, number));
}

static bool is_wanted(void *context, uint32_t number)
{
    struct comparison *comparison = context;
    bool is_removed = removals_cover(comparison->removals, path_of(comparison, number));
    comparison->removed_count += is_removed;
    return !is_removed;
}

static uint64_t *no_blocks(void *context, uint32_t number)
{
    (void)context;
    (void)number;
    return NULL;
}

static int compare_file(void *context, uint32_t number, int result, uint64_t hash,
                        struct error *error)
{
    struct comparison *comparison = context;
    struct slice path = path_of(comparison, number);
    if (result < 0)
        return error_wrap(error, result, "%.*s", SLICE_ARG(path));
    const struct index_node *held = index_find_file(comparison->pack, path);
    if ((!held || index_checksum(comparison->pack, held) != hash) &&
        comparison->differing_count++ < MOST_NAMED)
        log_line("%.*s: %s", SLICE_ARG(path),
                 held ? "is in the pack with other bytes" : "is not in the pack");
    return 0;
}

int compare_with_pack(struct dataset *source, const struct destination *destination,
                      const struct index *pack, const struct removals *removals,
                      struct error *error)
{
    if (!index_has_checksums(pack) && index_header(pack)->file_count > 0)
        return error_set(error, -EEXIST,
                         "%s: has these names, but no checksums to compare the files with, so "
                         "nothing is packed; `batchfs index --publish` adds them",
                         destination->path);
    struct comparison comparison = {.source = source->index, .pack = pack, .removals = removals};
    struct scrubber scrubber = {"comparing", is_wanted, no_blocks, compare_file, &comparison};
    TRY(scrub_files(source, destination->scratch, &scrubber, error));
    if (comparison.removed_count > 0 && !destination->appends)
        log_line("%s: files that are left out, since their names were removed from it: %" PRIu64,
                 destination->path, comparison.removed_count);
    if (comparison.differing_count == 0)
        return 0;
    return error_set(error, -EEXIST,
                     "%s: holds other data under %" PRIu64 " of these names, so nothing is packed",
                     destination->path, comparison.differing_count);
}
