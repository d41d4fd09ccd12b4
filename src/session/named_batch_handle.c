#include <fcntl.h>
#include <stdio.h>

#include "base/lock.h"
#include "base/number.h"
#include "base/out_range.h"
#include "session/named_batch_file.h"

struct named_batch_handle {
    struct named_batches *named_batch;
    struct named_batch_file *file;
    int flags;
    char label[NAME_MAX + sizeof("batches/")];
    struct draft_text *draft;
    struct stream stream;
};

struct draft_text *draft_text_create(struct account *account)
{
    struct draft_text *draft = malloc(sizeof(*draft));
    if (draft) {
        *draft =
            (struct draft_text){.references = 1, .charge.account = account, .unpublished = true};
        pthread_mutex_init(&draft->mutex, NULL);
    }
    return draft;
}

static struct draft_text *draft_text_ref(struct draft_text *draft)
{
    draft->references++;
    return draft;
}

void draft_text_unref(struct draft_text *draft)
{
    if (!draft || --draft->references > 0)
        return;
    buffer_release(&draft->text);
    charge_set(&draft->charge, 0);
    free(draft);
}

static bool is_writer(int flags)
{
    return (flags & O_ACCMODE) != O_RDONLY;
}

static void make_current(struct named_batch_file *file, struct draft_text *draft)
{
    struct draft_text *previous = file->draft;
    file->draft = draft_text_ref(draft);
    draft_text_unref(previous);
}

int named_batch_open(struct named_batches *named_batch, const struct request_ctx *ctx,
                     uint64_t number, int flags, struct named_batch_handle **handle)
{
    LOCKED(&named_batch->mutex);
    struct named_batch_file *file = named_batch_file_by_number(named_batch, number);
    /* The kernel answers ESTALE by looking the name up again. */
    if (!file || file->uid != ctx->uid)
        return -ESTALE;
    if (file->plan && (is_writer(flags) || flags & O_TRUNC))
        return -EACCES;
    AUTO(free) struct named_batch_handle *opened = malloc(sizeof(*opened));
    if (!opened)
        return -ENOMEM;
    *opened = (struct named_batch_handle){.named_batch = named_batch, .file = file, .flags = flags};
    snprintf(opened->label, sizeof(opened->label), "batches/%s", file->name);

    if (file->plan) {
        stream_open(&opened->stream, plan_ref(file->plan));
    } else {
        bool afresh = is_writer(flags) && flags & O_TRUNC;
        opened->draft = afresh ? draft_text_create(ctx->account) : draft_text_ref(file->draft);
        if (!opened->draft)
            return -ENOMEM;
        make_current(file, opened->draft);
    }
    file->open_count++;
    *handle = TAKE(opened);
    return 0;
}

void named_batch_close(struct named_batch_handle *handle)
{
    struct named_batches *named_batch = handle->named_batch;
    struct named_batch_file *file = handle->file;
    stream_close(&handle->stream);
    draft_text_unref(handle->draft);
    free(handle);
    LOCKED(&named_batch->mutex);
    file->open_count--;
    named_batch_sweep(named_batch);
}

static struct request_ctx labelled(const struct named_batch_handle *handle,
                                   const struct request_ctx *ctx)
{
    struct request_ctx own = *ctx;
    own.context = handle->label;
    return own;
}

ssize_t named_batch_read(struct named_batch_handle *handle, char *data, size_t size,
                         uint64_t offset, const struct request_ctx *ctx)
{
    if (!handle->draft) {
        struct error error;
        struct request_ctx own = labelled(handle, ctx);
        return stream_read(&handle->stream, data, size, offset, &own, &error);
    }
    LOCKED(&handle->draft->mutex);
    return (ssize_t)out_range_read(buffer_slice(&handle->draft->text), data, size, offset);
}

/* After a failure the text is incomplete, and must never be published. */
static int resize_text(struct draft_text *draft, uint64_t size)
{
    draft->unpublished = true;
    if (size == 0)
        draft->write_failure = 0;
    if (draft->write_failure == 0)
        draft->write_failure = size > MANIFEST_BYTE_LIMIT
                                   ? -E2BIG
                                   : charge_set(&draft->charge, MAX(size, draft->charge.bytes));
    if (draft->write_failure == 0)
        draft->write_failure = buffer_resize(&draft->text, size);
    if (draft->write_failure < 0 || size == 0) {
        buffer_release(&draft->text);
        charge_set(&draft->charge, 0);
    }
    draft->size = draft->text.size;
    return draft->write_failure;
}

int named_batch_write(struct named_batch_handle *handle, struct slice data, uint64_t offset)
{
    struct draft_text *draft = handle->draft;
    LOCKED(&draft->mutex);
    if (handle->flags & O_APPEND)
        offset = draft->text.size;
    if (data.size == 0)
        return 0;
    TRY(resize_text(draft, MAX(draft->text.size, offset + data.size)));
    memcpy(draft->text.data + offset, data.data, data.size);
    return 0;
}

int named_batch_resize(struct named_batch_handle *handle, uint64_t size)
{
    LOCKED(&handle->draft->mutex);
    return resize_text(handle->draft, size);
}

static int plan_draft(const struct draft_text *draft, struct dataset *dataset,
                      const struct request_ctx *ctx, struct plan **plan, struct error *error)
{
    if (draft->write_failure < 0)
        return manifest_refuse(&draft->charge, draft->write_failure, error);
    AUTO(manifest_release) struct manifest manifest = {.charge.account = ctx->account};
    TRY(manifest_parse(buffer_slice(&draft->text), &manifest, error));
    TRY(plan_build(dataset, &manifest, ctx, plan, error));
    if ((*plan)->format == STREAM_TAR && (*plan)->codec == CODEC_NONE)
        return 0;
    plan_unref(TAKE(*plan));
    return error_set(error, -EINVAL,
                     "a named batch is always a plain tar; use ctl for other formats");
}

static int install(struct named_batch_handle *handle, struct plan *plan, bool is_last)
{
    LOCKED(&handle->named_batch->mutex);
    struct named_batch_file *file = handle->file;
    /* The last call comes some time after close returns, when a newer draft may be in place. */
    if (!file->has_name || (is_last && file->draft != handle->draft))
        return 0;
    make_current(file, handle->draft);
    clock_gettime(CLOCK_REALTIME, &file->mtime);
    return named_batch_set_archive(handle->named_batch, file, plan);
}

int named_batch_publish(struct named_batch_handle *handle, struct dataset *dataset, bool is_last,
                        const struct request_ctx *ctx)
{
    if (!is_writer(handle->flags))
        return 0;
    struct draft_text *draft = handle->draft;
    LOCKED(&draft->mutex);
    if (draft->text.size == 0 && draft->write_failure == 0 && !is_last)
        return 0;
    if (!draft->unpublished)
        return draft->publish_failure;

    struct error error;
    struct request_ctx own = labelled(handle, ctx);
    AUTO(plan_unref) struct plan *plan = NULL;
    int result = plan_draft(draft, dataset, &own, &plan, &error);
    if (result == -EINTR)
        return result;
    draft->unpublished = false;
    draft->publish_failure = result < 0 ? error_log_failure(&own, result, &error) : 0;
    TRY(install(handle, plan, is_last));
    return draft->publish_failure;
}
