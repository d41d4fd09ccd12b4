#include "base/endian.h"
#include "base/number.h"
#include "format/codec.h"

enum {
    /* zstd and lz4 share these frames, so what follows them decides. */
    SKIPPABLE_MAGIC = 0x184d2a50,
    SKIPPABLE_MASK = ~0xf,
    HEAD_SIZE = 8,
};

static const struct signature {
    const char *magic;
    enum codec codec;
    const char *unsupported;
} signatures[] = {
    {"\x1f\x8b", CODEC_GZIP, NULL},
    {"BZh", CODEC_BZIP2, NULL},
    {"\xfd\x37zXZ", CODEC_XZ, NULL},
    {"\x28\xb5\x2f\xfd", CODEC_ZSTD, NULL},
    {"\x04\x22\x4d\x18", CODEC_LZ4, NULL},
    {"\x02\x21\x4c\x18", CODEC_NONE, "lz4's legacy format"},
    {"\x1f\x9d", CODEC_NONE, "the format of compress(1)"},
    {"LZIP", CODEC_NONE, "lzip"},
    {"7z\xbc\xaf", CODEC_NONE, "7z"},
    {"Rar!", CODEC_NONE, "RAR"},
};

int codec_detect(struct input *input, enum codec *codec, struct error *error)
{
    char head[HEAD_SIZE];
    ssize_t count;
    *codec = CODEC_NONE;
    for (uint64_t offset = 0;; offset += HEAD_SIZE + (uint64_t)load_le32(head + 4)) {
        count = input->read_at(input, head, sizeof(head), offset, error);
        if (count < 0)
            return (int)count;
        if (count < HEAD_SIZE || (load_le32(head) & (uint32_t)SKIPPABLE_MASK) != SKIPPABLE_MAGIC)
            break;
    }
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        if (!slice_starts_with((struct slice){head, (size_t)count}, slice_of(signatures[i].magic)))
            continue;
        if (signatures[i].unsupported)
            return error_set(error, -EBADMSG, "%s is not supported", signatures[i].unsupported);
        *codec = signatures[i].codec;
    }
    return 0;
}
