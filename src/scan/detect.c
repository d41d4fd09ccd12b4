#include "scan/detect.h"

#include "base/number.h"
#include "base/path.h"
#include "scan/archive.h"
#include "scan/tar_fields.h"

static const char *const archive_suffixes[] = {".tar",  ".zip", ".tgz",  ".tbz",
                                               ".tbz2", ".txz", ".tzst", ".tlz4"};
static const char *const compression_suffixes[] = {".gz",   ".bz2",   ".xz", ".zst",
                                                   ".zstd", ".pzstd", ".lz4"};

enum archive_likelihood detect_name(struct slice path)
{
    struct slice name = path_base(path);
    /* macOS writes `._x.tar` beside `x.tar`, and it is no archive. */
    if (slice_starts_with(name, slice_of("._")))
        return ARCHIVE_NEVER;
    for (size_t i = 0; i < COUNT_OF(archive_suffixes); i++) {
        if (slice_ends_with_any_case(name, archive_suffixes[i]))
            return ARCHIVE_ALWAYS;
    }
    for (size_t i = 0; i < COUNT_OF(compression_suffixes); i++) {
        if (!slice_ends_with_any_case(name, compression_suffixes[i]))
            continue;
        name.size -= strlen(compression_suffixes[i]);
        return slice_ends_with_any_case(name, ".tar") ? ARCHIVE_ALWAYS : ARCHIVE_PERHAPS;
    }
    return ARCHIVE_NEVER;
}

/* Returns 1 for a tar header, 0 for anything else. */
static int read_first_block(struct input *input, struct tar_header *block, struct error *error)
{
    *block = (struct tar_header){0};
    ssize_t count = input->read_at(input, block, sizeof(*block), 0, error);
    return count < 0 ? (int)count : count == TAR_BLOCK && tar_checksum_is_right(block);
}

int detect_content(struct input *input, struct archive_format *format, struct error *error)
{
    struct tar_header block;
    *format = (struct archive_format){0};
    int is_tar = read_first_block(input, &block, error);
    if (is_tar != 0)
        return MIN(is_tar, 0);
    TRY(codec_detect(input, &format->codec, error));
    /* A tar with a damaged first header must not pass for a zip that it holds. */
    if (format->codec != CODEC_NONE ||
        memcmp(block.magic, TAR_POSIX_MAGIC, strlen(TAR_POSIX_MAGIC)) == 0)
        return 0;
    int is_zip = memcmp(block.name, "PK\3\4", 4) == 0 ? 1 : zip_has_end_record(input, error);
    format->is_zip = is_zip > 0;
    return MIN(is_zip, 0);
}

bool detect_compressed_tar(struct input *input)
{
    struct error ignored;
    struct tar_header block;
    enum codec codec;
    AUTO(decoder_free) struct decoder *decoder = NULL;
    return codec_detect(input, &codec, &ignored) == 0 && codec != CODEC_NONE &&
           decoder_create(codec, input, 0, input->size, &decoder, &ignored) == 0 &&
           read_first_block(decoder_input(decoder), &block, &ignored) == 1;
}
