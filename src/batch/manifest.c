#include "batch/manifest.h"

#include "base/path.h"

void manifest_release(struct manifest *manifest)
{
    buffer_release(&manifest->entries);
    buffer_release(&manifest->storage);
    charge_set(&manifest->charge, 0);
}

int manifest_refuse_size(struct error *error)
{
    return error_set(error, -E2BIG, "the manifest is larger than 1 GiB");
}

int manifest_refuse(const struct charge *charge, int code, struct error *error)
{
    return code == -E2BIG ? manifest_refuse_size(error) : charge_refuse(charge, code, error);
}

int manifest_add(struct manifest *manifest, const struct manifest_entry *entry, struct error *error)
{
    if (manifest_count(manifest) == MANIFEST_ENTRY_LIMIT)
        return error_set(error, -E2BIG, "the manifest has more than %d entries",
                         MANIFEST_ENTRY_LIMIT);
    int result = buffer_append(&manifest->entries, entry, sizeof(*entry));
    if (result == 0)
        result = charge_set(&manifest->charge, manifest->entries.size + manifest->storage.size);
    return result < 0 ? charge_refuse(&manifest->charge, result, error) : 0;
}

int manifest_check_name(struct slice name, size_t allowance, struct error *error)
{
    if (name.size <= PATH_LIMIT + allowance)
        return 0;
    return error_set(error, -ENAMETOOLONG, "%.80s...: path is longer than %d bytes", name.data,
                     PATH_LIMIT);
}
