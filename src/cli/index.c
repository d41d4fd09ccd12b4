#include "base/log.h"
#include "cli/command.h"
#include "dataset/versions.h"

static int run_index(const struct arguments *arguments, struct error *error)
{
    AUTO(collection_close) struct collection *collection = NULL;
    struct update update = {
        .publish = arguments->given & FLAG_PUBLISH,
        .checksum = arguments->given & FLAG_CHECKSUM,
    };
    struct version version;
    TRY(collection_open(arguments->operands[0], &arguments->options.collection, &collection,
                        error));
    TRY(versions_update(collection, update, &version, error));
    const struct index_header *header = index_header(version.index);
    printf("version %" PRIu32 " " VERSION_ID_FORMAT " with %" PRIu64 " files, %" PRIu64 " bytes\n",
           version.number, header->id, header->file_count, header->file_bytes);
    if (version.is_published && !update.publish)
        log_line("%s: " PUBLISHED_NOTICE, arguments->operands[0]);
    index_close(version.index);
    return 0;
}

const struct command index_command = {
    .name = "index",
    .usage = "SOURCE [-o OPTIONS] [--publish] [--checksum]",
    .summary = "Index a dataset; a change makes a new version.",
    .details = "Only shards that have changed are read again.\n\n"
               "  --publish                  store the index beside the data, for other machines\n"
               "  --checksum                 record each sample's XXH3\n",
    .fewest_operands = 1,
    .most_operands = 1,
    .flags = FLAG_OPTIONS | FLAG_PUBLISH | FLAG_CHECKSUM,
    .run = run_index,
};
