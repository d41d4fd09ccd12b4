#include "cli/serving.h"

#include <malloc.h>

#include "base/number.h"
#include "dataset/versions.h"

int serving_open_dataset(const struct collection *collection, struct dataset **dataset,
                         struct error *error)
{
    struct version version;
    TRY(versions_open(collection, true, &version, error));
    TRY(dataset_create(collection, 0, version, DATASET_SERVE, dataset, error));

    /* A fixed threshold, so that the memory of a large batch goes back to the system with it. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    mallopt(M_TRIM_THRESHOLD, 2 * MIB);
    malloc_trim(0);
    return 0;
}
