#include "session/manifest_buffer.h"

#include "base/cleanup.h"
#include "base/number.h"

#define LARGEST_KEPT_BUFFER (64 * KIB)

int intake_add(struct intake *intake, struct text data)
{
    intake->written += data.size;
    if (intake->written > MANIFEST_BYTE_LIMIT)
        intake->failure = -E2BIG;
    if (intake->failure == 0)
        intake->failure = charge_set(&intake->charge, intake->written);
    if (intake->failure == 0)
        intake->failure = buffer_append(&intake->text, data.data, data.size);
    if (intake->failure < 0)
        intake_release(intake);
    return intake->written > 2 * (uint64_t)MANIFEST_BYTE_LIMIT ? -E2BIG : 0;
}

int intake_check_piece(const struct batchfs_send *piece)
{
    const uint32_t known = BATCHFS_SEND_END | BATCHFS_SEND_START | BATCHFS_SEND_EXACT |
                           BATCHFS_SEND_CONTINUE | BATCHFS_SEND_AHEAD | BATCHFS_SEND_PLACES;
    return piece->flags & ~known || piece->size > sizeof(piece->data) ? -EINVAL : 0;
}

int intake_add_piece(struct intake *intake, const struct batchfs_send *piece)
{
    if (piece->flags & BATCHFS_SEND_START)
        intake_clear(intake);
    int result = intake_add(intake, (struct text){piece->data, piece->size});
    if (!(piece->flags & BATCHFS_SEND_END))
        return result;
    intake->flags = piece->flags;
    return 0;
}

int intake_parse(const struct intake *intake, struct manifest *manifest, struct error *error)
{
    if (intake->failure < 0)
        return manifest_refuse(&intake->charge, intake->failure, error);
    manifest->charge.account = intake->charge.account;
    struct text text = buffer_text(&intake->text);
    TRY(intake->flags & BATCHFS_SEND_EXACT ? manifest_parse_exact(text, manifest, error)
                                           : manifest_parse(text, manifest, error));
    if (intake->flags & BATCHFS_SEND_CONTINUE)
        manifest->continue_on_error = true;
    return 0;
}

void intake_clear(struct intake *intake)
{
    if (intake->text.capacity > LARGEST_KEPT_BUFFER)
        intake_release(intake);
    intake->text.size = intake->written = intake->flags = 0;
    intake->failure = 0;
}

void intake_release(struct intake *intake)
{
    buffer_release(&intake->text);
    charge_set(&intake->charge, 0);
}
