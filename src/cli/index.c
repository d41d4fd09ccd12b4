#include "base/log.h"
#include "catalog/shares.h"
#include "catalog/versions.h"
#include "cli/command.h"

static enum checksum_choice choose_checksums(unsigned given)
{
    if (given & FLAG_NO_CHECKSUM)
        return CHECKSUMS_OFF;
    return given & (FLAG_CHECKSUM | FLAG_PUBLISH) ? CHECKSUMS_ON : CHECKSUMS_AS_BEFORE;
}

static int check_index(const struct arguments *arguments, struct error *error)
{
    if (arguments->given & FLAG_CHECKSUM && arguments->given & FLAG_NO_CHECKSUM)
        return error_set(error, -EINVAL, "index: give --checksum or --no-checksum, not both");
    if (arguments->given & FLAG_PART && !(arguments->given & FLAG_PUBLISH))
        return error_set(error, -EINVAL, "index: --part needs --publish");
    if (arguments->given & FLAG_ACCEPT_CHANGES && !(arguments->given & FLAG_PUBLISH))
        return error_set(error, -EINVAL, "index: --accept-changes needs --publish");
    if (arguments->given & FLAG_PART && arguments->options.source_set.extra_count > 0)
        return error_set(error, -EINVAL, "index: --part takes one source, with no mount=");
    return 0;
}

static int run_index(const struct arguments *arguments, struct error *error)
{
    AUTO(source_set_close) struct source_set *source_set = NULL;
    struct update update = {
        .publish = arguments->given & FLAG_PUBLISH,
        .checksums = choose_checksums(arguments->given),
        .accepts_changes = arguments->given & FLAG_ACCEPT_CHANGES,
        .share = arguments->share,
    };
    struct version version;
    TRY(source_set_open(arguments->operands[0], &arguments->options.source_set, &source_set,
                        error));
    if (update.checksums == CHECKSUMS_ON)
        cache_distrust_disk(source_set->cache);
    if (update.publish && update.share.count == 0)
        TRY(shares_adopt_archives(source_set, error));
    TRY(versions_update(source_set, update, &version, error));
    const struct index_header *header = index_header(version.index);
    if (update.share.count > 0)
        printf("share %" PRIu32 "/%" PRIu32, update.share.number, update.share.count);
    else
        printf("version %" PRIu32 " " VERSION_ID_FORMAT, version.number, header->id);
    printf(" with %" PRIu64 " files, %" PRIu64 " bytes\n", header->file_count, header->file_bytes);
    if (version.is_published && !update.publish)
        log_line("%s: " PUBLISHED_NOTICE, arguments->operands[0]);
    index_close(version.index);
    return 0;
}

const struct command index_command = {
    .name = "index",
    .usage = "SOURCE [-o OPTIONS] [--publish [--part K/N] [--accept-changes]] [--checksum | "
             "--no-checksum]",
    .summary = "Index a dataset; a change makes a new version.",
    .details =
        "Only shards that have changed are read again.\n\n"
        "  --publish                  store the index beside the data, for other machines\n"
        "  --part K/N                 index the Kth of N shares, for a later --publish to join\n"
        "  --accept-changes           publish files that look damaged as they now are\n"
        "  --checksum                 record each sample's XXH3, as --publish does\n"
        "  --no-checksum              record none, so that no sample has to be read\n",
    .required_operands = 1,
    .flags = FLAG_OPTIONS | FLAG_PUBLISH | FLAG_PART | FLAG_CHECKSUM | FLAG_NO_CHECKSUM |
             FLAG_ACCEPT_CHANGES,
    .option_use = FOR_INDEX,
    .check = check_index,
    .run = run_index,
};
