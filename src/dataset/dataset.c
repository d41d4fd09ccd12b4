#include "dataset/dataset.h"

#include "base/number.h"
#include "cache/unpacking_reader.h"
#include "dataset/gather.h"

static struct object find_object(const void *context, uint32_t number)
{
    const struct dataset *dataset = context;
    const struct index_object *record = index_object(dataset->index, number);
    return (struct object){
        .source = dataset->parts[record->root].source,
        .path = index_object_path(dataset->index, number),
        .size = record->size,
        .stamp = record->file.stamp,
        .fingerprint = record->file.fingerprint,
        .lineage = record->file.lineage,
        .is_portable = record->flags & INDEX_OBJECT_PORTABLE,
    };
}

static int create_reader(struct dataset *dataset, enum dataset_use use)
{
    const struct collection *collection = dataset->collection;
    enum io_engine engine = collection->options.engine;
    struct object_catalog catalog = {find_object, dataset, index_object_count(dataset->index)};
    TRY(local_reader_create(catalog, engine, use == DATASET_INSPECT, &dataset->reader));
    if (!dataset->index->has_packed_objects)
        return 0;
    if (use != DATASET_SERVE)
        TRY(expansions_create(NULL, 0, &dataset->no_cache));
    struct reader *files = TAKE(dataset->reader);
    return unpacking_reader_create(
        dataset->index, files, use == DATASET_SERVE ? collection->expansions : dataset->no_cache,
        engine, &dataset->reader);
}

int dataset_create(const struct collection *collection, size_t first_part, struct version version,
                   enum dataset_use use, struct dataset **dataset, struct error *error)
{
    AUTO(dataset_unref) struct dataset *created = malloc(sizeof(*created));
    if (!created) {
        index_close(version.index);
        return error_no_memory(error);
    }
    *created = (struct dataset){
        .collection = collection,
        .parts = &collection->parts[first_part],
        .version = version,
        .index = version.index,
        .checks_samples = use == DATASET_SERVE && index_has_checksums(version.index) &&
                          !collection->options.skips_checksums,
        .references = 1,
    };
    if (first_part + version.index->root_count > collection->part_count)
        return error_set(error, -EBADMSG,
                         "the index is damaged: it names a source that is not there");
    if (bitset_start(&created->damaged, index_node_count(version.index)) < 0 ||
        create_reader(created, use) < 0)
        return error_no_memory(error);
    *dataset = TAKE(created);
    return 0;
}

struct dataset *dataset_ref(struct dataset *dataset)
{
    dataset->references++;
    return dataset;
}

void dataset_unref(struct dataset *dataset)
{
    if (!dataset || --dataset->references > 0)
        return;
    if (dataset->reader)
        dataset->reader->operations->free(dataset->reader);
    expansions_free(dataset->no_cache);
    bitset_release(&dataset->damaged);
    index_close(dataset->index);
    free(dataset);
}

int dataset_check(struct dataset *dataset, uint32_t object, struct error *error)
{
    return dataset->reader->operations->check(dataset->reader, object, error);
}

int dataset_recall_damage(const struct dataset *dataset, const struct index_node *file,
                          struct error *error)
{
    if (!bitset_has(&dataset->damaged, file->inode))
        return 0;
    return error_set(error, -EBADMSG, "%s: %.*s does not match its checksum",
                     index_object_path(dataset->index, file->object),
                     TEXT_ARG(index_path(dataset->index, file)));
}

ssize_t dataset_read_file(struct dataset *dataset, const struct index_node *file, char *data,
                          size_t size, uint64_t offset, struct error *error)
{
    if (offset >= file->size)
        return 0;
    size = MIN(size, file->size - offset);
    struct gather gather;
    gather_start(&gather, dataset, error);
    TRY(gather_add(&gather, file, offset, size, data));
    TRY(gather_flush(&gather));
    return (ssize_t)size;
}
