#include "pack/pack.h"

#include <stdio.h>

#include "base/file.h"
#include "base/log.h"
#include "catalog/indexer.h"
#include "catalog/locate.h"
#include "catalog/versions.h"
#include "dataset/scrub.h"
#include "index/parts.h"
#include "pack/shard_modes.h"
#include "pack/virtual_shard.h"
#include "pack/writer.h"

enum {
    RECIPE_CAPACITY = 128,
    RECIPE_FORMAT = 1,
};

/* The source gets an index of its own for the occasion, unless the user names one. */
static int open_source(struct source_set *sources, const struct destination *destination,
                       struct dataset **dataset, struct error *error)
{
    struct source_set_options *options = &sources->options;
    if (!options->index_directory && !options->version) {
        free(sources->index_directory);
        sources->index_directory = strdup(destination->scratch);
    }
    if (!options->archives_given && sources->submounts[0].source->kind == SOURCE_DIRECTORY)
        options->archives = ARCHIVES_FILES;
    options->reads_permissions = true;
    cache_distrust_disk(sources->cache);
    struct version version;
    TRY(options->version ? versions_open(sources, false, &version, error)
                         : versions_update(sources, (struct update){0}, &version, error));
    if (version.is_published && !options->version)
        log_line("%s: packing its published version %" PRIu32 ", without any file added since",
                 sources->submounts[0].source->name, version.number);
    return dataset_create(sources, 0, version, DATASET_SERVE, dataset, error);
}

static void write_recipe(const struct dataset *dataset, const struct pack_options *options,
                         char *recipe)
{
    char seed[32] = "none";
    if (options->shuffles)
        snprintf(seed, sizeof(seed), "%" PRIu64, options->seed);
    snprintf(recipe, RECIPE_CAPACITY,
             "batchfs pack %d\nsource " VERSION_ID_FORMAT "\nshard-size %" PRIu64 "\nshuffle %s\n",
             RECIPE_FORMAT, index_header(dataset->index)->id, options->shard_size, seed);
}

struct written {
    const struct index *source;
    uint64_t *checksums;
    const struct block_table *blocks;
};

static uint64_t *blocks_of(void *context, uint32_t number)
{
    return block_table_at(((const struct written *)context)->blocks, number);
}

/* The shards that an earlier run left may have been damaged since, so the checksums of their files
 * come from the source too. */
static bool lacks_checksum(void *context, uint32_t number)
{
    struct written *written = context;
    uint64_t *blocks = blocks_of(written, number);
    if (written->checksums[number] == 0)
        written->checksums[number] =
            index_copy_checksums(written->source, index_node(written->source, number), blocks);
    return written->checksums[number] == 0;
}

static int keep_checksum(void *context, uint32_t number, int result, uint64_t hash,
                         struct error *error)
{
    (void)error;
    ((struct written *)context)->checksums[number] = hash;
    return result;
}

static uint64_t recall_written(const void *context, const struct index *index,
                               const struct index_node *file, uint64_t *blocks)
{
    const struct written *written = context;
    uint32_t number = index_find(written->source, index_path(index, file));
    if (number == INDEX_NONE || index_node(written->source, number)->size != file->size)
        return 0;
    const uint64_t *known =
        block_table_at(written->blocks, index_node(written->source, number)->inode);
    if (blocks && known)
        memcpy(blocks, known, file_block_count(file) * sizeof(*blocks));
    return written->checksums[number];
}

/* The shards are scanned like any others, by name, so that their order is the same everywhere. */
static int publish(const struct destination *destination, struct dataset *dataset,
                   const struct layout *layout, const struct written *written, struct error *error)
{
    AUTO(source_set_close) struct source_set *directory = NULL;
    AUTO(version_dir_close) struct version_dir *dir = NULL;
    if (!destination->bucket)
        TRY(source_set_open(destination->path, &(struct source_set_options){0}, &directory, error));
    const struct source_set *packed = destination->bucket ? destination->bucket : directory;
    struct source *source = packed->submounts[0].source;
    TRY(locate_published(packed, source, ARCHIVES_MERGE, &dir, error));

    int digits = layout_digits(layout);
    free(TAKE(source->pattern));
    source->kind = SOURCE_PATTERN;
    if (asprintf(&source->pattern, SHARD_PREFIX "{%0*d..%0*" PRIu64 "}" SHARD_SUFFIX, digits, 0,
                 digits, layout_shard_count(layout) - 1) < 0)
        return error_no_memory(error);

    const struct index_node *source_root = index_node(written->source, INDEX_ROOT);
    struct stat root = {
        .st_mode = source_root->mode,
        .st_uid = source_root->uid,
        .st_gid = source_root->gid,
        .st_size = DIRECTORY_SIZE,
        .st_mtim.tv_sec = layout->latest_mtime,
    };
    struct index_task task = {
        .source_set = packed,
        .dir = dir,
        .archives = ARCHIVES_MERGE,
        .checksums = CHECKSUMS_ON,
        .known = {recall_written, written},
        .anonymous_root = &root,
    };
    struct virtual_shard virtual_shard = {.dataset = dataset, .layout = layout};
    if (destination->bucket)
        task.input_override = virtual_shard_input_override(&virtual_shard);
    struct version version;
    TRY(indexer_scan(&task, &version, error));
    index_close(version.index);
    return 0;
}

DEFINE_RELEASE(struct tmp_array, tmp_array_close)

static int write_pack(struct dataset *dataset, const struct layout *layout,
                      const struct destination *destination, struct error *error)
{
    AUTO(tmp_array_close) struct tmp_array checksums = {0};
    AUTO(block_table_close) struct block_table blocks = {0};
    int result = block_table_open(&blocks, dataset->index, destination->scratch);
    if (result == 0)
        result = tmp_array_open(&checksums, destination->scratch);
    if (result == 0)
        result =
            tmp_array_map_zeroes(&checksums, index_node_count(dataset->index) * sizeof(uint64_t));
    if (result < 0)
        return error_system(error, result, "%s", destination->scratch);
    struct written written = {dataset->index, (uint64_t *)checksums.data, &blocks};
    struct scrubber scrubber = {"checksums", lacks_checksum, blocks_of, keep_checksum, &written};
    TRY(writer_run(dataset, layout, destination, written.checksums, &blocks, error));
    TRY(scrub_files(dataset, destination->scratch, &scrubber, error));
    return publish(destination, dataset, layout, &written, error);
}

int pack_dataset(const char *source, const struct source_set_options *source_options,
                 const char *destination_path, const struct pack_options *options,
                 struct pack_summary *summary, struct error *error)
{
    AUTO(source_set_close) struct source_set *sources = NULL;
    AUTO(destination_close) struct destination *destination = NULL;
    AUTO(dataset_unref) struct dataset *dataset = NULL;
    AUTO(layout_release) struct layout layout = {0};
    TRY(source_set_open(source, source_options, &sources, error));
    TRY(destination_open(destination_path, sources, &destination, error));
    int result = file_make_directories(destination->scratch, 0700);
    if (result < 0)
        return error_system(error, result, "%s", destination->scratch);
    TRY(open_source(sources, destination, &dataset, error));
    TRY(index_load_all(dataset->index, error));
    TRY(layout_build(dataset->index, options, destination->scratch, &layout, error));

    const struct index_header *header = index_header(dataset->index);
    *summary =
        (struct pack_summary){header->file_count, header->file_bytes, layout_shard_count(&layout)};
    char recipe[RECIPE_CAPACITY];
    write_recipe(dataset, options, recipe);
    TRY(destination_begin(destination, recipe, header->state, error));
    if (destination->is_finished)
        return 0;
    TRY(shard_modes_restrict(dataset, destination, &layout, error));
    TRY(write_pack(dataset, &layout, destination, error));
    return destination->operations->finish(destination, recipe, error);
}
