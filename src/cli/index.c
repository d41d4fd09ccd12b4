#include <inttypes.h>

#include "cli/command.h"

static int run_index(const struct arguments *arguments, struct error *error)
{
    AUTO(source_close) struct source *source = NULL;
    AUTO(index_close) struct index *index = NULL;
    TRY(source_open(arguments->operands[0], &source, error));
    TRY(indexer_update(source, &arguments->options.indexer, &index, error));
    printf("%" PRIu64 " files, %" PRIu64 " bytes\n", index_header(index)->file_count,
           index_header(index)->file_bytes);
    return 0;
}

const struct command index_command = {
    .name = "index",
    .usage = "SOURCE [-o OPTIONS]",
    .summary = "Build a dataset's index, or bring it up to date.",
    .details = "Later mounts with the same index= and archives= use it.\n",
    .fewest_operands = 1,
    .most_operands = 1,
    .flags = FLAG_OPTIONS,
    .run = run_index,
};
