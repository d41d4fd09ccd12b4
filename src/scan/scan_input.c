#include "scan/scan_input.h"

#include "io/file_signature.h"

static int open_local(struct scan_input *opening, const struct source *source,
                      const struct source_item *item, struct error *error)
{
    struct stat status;
    opening->fd = source_open_object(source, item->path.data);
    if (opening->fd < 0 || fstat(opening->fd, &status) < 0)
        return error_set(error, -EBADMSG, "%s", strerror(opening->fd < 0 ? -opening->fd : errno));
    for (size_t i = 0; i < COUNT_OF(opening->files); i++)
        file_input_start(&opening->files[i], opening->fd, (uint64_t)status.st_size);
    opening->input = &opening->files[0].base;
    opening->second = &opening->files[1].base;
    opening->stamp = signature_stamp(&status);
    return 0;
}

int scan_input_open(struct scan_input *opening, const struct source *source,
                    const struct scan_options *options, const struct source_item *item,
                    struct error *error)
{
    opening->fd = -1;
    opening->stamp = item->stamp;
    opening->remote = (struct object_input){0};
    if (options->input_override.find) {
        opening->input = opening->second =
            options->input_override.find(options->input_override.context, item->path);
        return 0;
    }
    if (!source_is_remote(source))
        return open_local(opening, source, item, error);
    struct object object = {
        .source = source,
        .path = item->path.data,
        .tag = item->tag,
        .size = (uint64_t)item->status.st_size,
        .stamp = item->stamp,
    };
    opening->input = opening->second = &opening->remote.base;
    return object_input_open(&opening->remote, &object, &options->caching) < 0
               ? error_no_memory(error)
               : 0;
}

void scan_input_close(struct scan_input *opening)
{
    cleanup_close(&opening->fd);
    object_input_close(&opening->remote);
}

int scan_input_fingerprint(struct scan_input *opening, uint64_t *fingerprint, struct error *error)
{
    struct input *input = opening->input;
    if (opening->fd >= 0) {
        int result = signature_fingerprint(opening->fd, input->size, fingerprint);
        return result < 0 ? error_set(error, -EBADMSG, "%s", strerror(-result)) : 0;
    }
    struct sampling sampling = signature_sampling(input->size);
    AUTO(free) char *samples = calloc(sampling.count * sampling.piece_size + 1, 1);
    if (!samples)
        return error_no_memory(error);
    opening->remote.no_readahead = true;
    for (size_t i = 1; i < sampling.count && opening->remote.reader; i++)
        object_input_hint(&opening->remote, i * sampling.stride, (uint32_t)sampling.piece_size);
    for (size_t i = 0; i < sampling.count; i++)
        TRY((int)input->read_at(input, samples + i * sampling.piece_size, sampling.piece_size,
                                i * sampling.stride, error));
    *fingerprint = signature_fingerprint_of(input->size, samples);
    return 0;
}

/* Every read of a remote object is pinned to its stamp. */
bool scan_input_has_changed(const struct scan_input *opening)
{
    struct stat status;
    return opening->fd >= 0 &&
           (fstat(opening->fd, &status) < 0 || signature_stamp(&status) != opening->stamp);
}
