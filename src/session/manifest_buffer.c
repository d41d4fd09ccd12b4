#include "session/manifest_buffer.h"

#include "base/cleanup.h"
#include "base/number.h"

#define LARGEST_KEPT_BUFFER (64 * KIB)

int manifest_buffer_add(struct manifest_buffer *pending, struct slice data)
{
    pending->written += data.size;
    if (pending->written > MANIFEST_BYTE_LIMIT)
        pending->failure = -E2BIG;
    if (pending->failure == 0)
        pending->failure = charge_set(&pending->charge, pending->written);
    if (pending->failure == 0)
        pending->failure = buffer_append(&pending->text, data.data, data.size);
    if (pending->failure < 0)
        manifest_buffer_release(pending);
    return pending->written > 2 * (uint64_t)MANIFEST_BYTE_LIMIT ? -E2BIG : 0;
}

int manifest_buffer_check_chunk(const struct batchfs_send *chunk)
{
    const uint32_t known = BATCHFS_SEND_END | BATCHFS_SEND_START | BATCHFS_SEND_EXACT |
                           BATCHFS_SEND_CONTINUE | BATCHFS_SEND_AHEAD | BATCHFS_SEND_PLACES |
                           BATCHFS_SEND_VERSION;
    return chunk->flags & ~known || chunk->size > sizeof(chunk->data) ? -EINVAL : 0;
}

int manifest_buffer_add_chunk(struct manifest_buffer *pending, const struct batchfs_send *chunk)
{
    if (chunk->flags & BATCHFS_SEND_START)
        manifest_buffer_clear(pending);
    int result = manifest_buffer_add(pending, (struct slice){chunk->data, chunk->size});
    if (!(chunk->flags & BATCHFS_SEND_END))
        return result;
    pending->flags = chunk->flags;
    pending->version_id = chunk->version_id;
    return 0;
}

int manifest_buffer_parse(const struct manifest_buffer *pending, struct manifest *manifest,
                          struct error *error)
{
    if (pending->failure < 0)
        return manifest_refuse(&pending->charge, pending->failure, error);
    manifest->charge.account = pending->charge.account;
    struct slice text = buffer_slice(&pending->text);
    TRY(pending->flags & BATCHFS_SEND_EXACT ? manifest_parse_exact(text, manifest, error)
                                            : manifest_parse(text, manifest, error));
    if (pending->flags & BATCHFS_SEND_CONTINUE)
        manifest->continue_on_error = true;
    if (pending->flags & BATCHFS_SEND_VERSION && !version_name_is_set(&manifest->version))
        manifest->version = (struct version_name){.has_id = true, .id = pending->version_id};
    return 0;
}

void manifest_buffer_clear(struct manifest_buffer *pending)
{
    if (pending->text.capacity > LARGEST_KEPT_BUFFER)
        manifest_buffer_release(pending);
    pending->text.size = pending->written = pending->flags = 0;
    pending->failure = 0;
}

void manifest_buffer_release(struct manifest_buffer *pending)
{
    buffer_release(&pending->text);
    charge_set(&pending->charge, 0);
}
