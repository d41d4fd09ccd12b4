#include "batch/dataset.h"

#include "base/number.h"
#include "batch/gather.h"

static struct object find_object(const void *index, uint32_t number)
{
    return index_object(index, number);
}

int dataset_create(const struct source *source, struct index *index, struct dataset_names names,
                   enum io_engine engine, struct dataset **dataset)
{
    AUTO(dataset_unref) struct dataset *created = malloc(sizeof(*created));
    if (!created) {
        index_close(index);
        return -ENOMEM;
    }
    *created = (struct dataset){.source = source, .names = names, .index = index, .references = 1};
    struct object_catalog catalog = {find_object, index};
    TRY(local_reader_create(source, catalog, engine, &created->reader));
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
    index_close(dataset->index);
    free(dataset);
}

int dataset_check(struct dataset *dataset, uint32_t object, struct error *error)
{
    return dataset->reader->operations->check(dataset->reader, object, error);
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
