#include "batch/manifest.h"

#include "base/cleanup.h"
#include "base/path.h"
#include "batch/manifest_syntax.h"

static int decode(struct slice *input, struct buffer *decoded, struct charge *charge,
                  struct error *error)
{
    /* Two bytes of UTF-16 become at most three. */
    if (slice_starts_with(*input, slice_of(UTF16LE_BOM)) ||
        slice_starts_with(*input, slice_of(UTF16BE_BOM))) {
        int refusal = charge_set(charge, input->size / 2 * 3);
        if (refusal < 0)
            return charge_refuse(charge, refusal, error);
    }
    int result = buffer_decode_marked(input, decoded);
    if (result == -EILSEQ)
        return error_set(error, -EINVAL, "the manifest starts as UTF-16, but is not valid UTF-16");
    return result < 0 ? error_system(error, result, "decoding UTF-16") : 0;
}

int manifest_parse(struct slice input, struct manifest *manifest, struct error *error)
{
    if (input.size > MANIFEST_BYTE_LIMIT)
        return manifest_refuse_size(error);
    AUTO(buffer_release) struct buffer decoded = {0};
    AUTO(charge_end) struct charge decoding = {.account = manifest->charge.account};
    TRY(decode(&input, &decoded, &decoding, error));
    if (slice_starts_with(slice_trim(input), slice_of("{")))
        return manifest_parse_json(input, manifest, error);
    manifest->storage = decoded;
    decoded = (struct buffer){0};
    manifest->charge.bytes = decoding.bytes;
    decoding.bytes = 0;
    return manifest_parse_text(input, manifest, error);
}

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
