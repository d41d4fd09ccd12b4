#include "session/manifest_buffer.h"

#include "base/cleanup.h"
#include "base/number.h"

#define LARGEST_KEPT_BUFFER (64 * KIB)

int manifest_buffer_add(struct manifest_buffer *manifest_buffer, struct slice data)
{
    manifest_buffer->written += data.size;
    if (manifest_buffer->written > MANIFEST_BYTE_LIMIT)
        manifest_buffer->failure = -E2BIG;
    if (manifest_buffer->failure == 0)
        manifest_buffer->failure = charge_set(&manifest_buffer->charge, manifest_buffer->written);
    if (manifest_buffer->failure == 0)
        manifest_buffer->failure = buffer_append(&manifest_buffer->text, data.data, data.size);
    if (manifest_buffer->failure < 0)
        manifest_buffer_release(manifest_buffer);
    return manifest_buffer->written > 2 * (uint64_t)MANIFEST_BYTE_LIMIT ? -E2BIG : 0;
}

int manifest_buffer_check_piece(const struct batchfs_send *piece)
{
    const uint32_t known = BATCHFS_SEND_END | BATCHFS_SEND_START | BATCHFS_SEND_EXACT |
                           BATCHFS_SEND_CONTINUE | BATCHFS_SEND_AHEAD | BATCHFS_SEND_PLACES;
    return piece->flags & ~known || piece->size > sizeof(piece->data) ? -EINVAL : 0;
}

int manifest_buffer_add_piece(struct manifest_buffer *manifest_buffer,
                              const struct batchfs_send *piece)
{
    if (piece->flags & BATCHFS_SEND_START)
        manifest_buffer_clear(manifest_buffer);
    int result = manifest_buffer_add(manifest_buffer, (struct slice){piece->data, piece->size});
    if (!(piece->flags & BATCHFS_SEND_END))
        return result;
    manifest_buffer->flags = piece->flags;
    return 0;
}

int manifest_buffer_parse(const struct manifest_buffer *manifest_buffer, struct manifest *manifest,
                          struct error *error)
{
    if (manifest_buffer->failure < 0)
        return manifest_refuse(&manifest_buffer->charge, manifest_buffer->failure, error);
    manifest->charge.account = manifest_buffer->charge.account;
    struct slice text = buffer_slice(&manifest_buffer->text);
    TRY(manifest_buffer->flags & BATCHFS_SEND_EXACT ? manifest_parse_exact(text, manifest, error)
                                                    : manifest_parse(text, manifest, error));
    if (manifest_buffer->flags & BATCHFS_SEND_CONTINUE)
        manifest->continue_on_error = true;
    return 0;
}

void manifest_buffer_clear(struct manifest_buffer *manifest_buffer)
{
    if (manifest_buffer->text.capacity > LARGEST_KEPT_BUFFER)
        manifest_buffer_release(manifest_buffer);
    manifest_buffer->text.size = manifest_buffer->written = manifest_buffer->flags = 0;
    manifest_buffer->failure = 0;
}

void manifest_buffer_release(struct manifest_buffer *manifest_buffer)
{
    buffer_release(&manifest_buffer->text);
    charge_set(&manifest_buffer->charge, 0);
}
