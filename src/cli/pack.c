#include "pack/pack.h"

#include <inttypes.h>

#include "base/number.h"
#include "cli/command.h"

#define DEFAULT_SHARD_SIZE (256 * MIB)

static int run_pack(const struct arguments *arguments, struct error *error)
{
    struct pack_options options = {
        .shard_size = arguments->given & FLAG_SHARD_SIZE ? (uint64_t)arguments->shard_size
                                                         : DEFAULT_SHARD_SIZE,
        .shuffles = arguments->given & FLAG_SHUFFLE,
        .seed = arguments->seed,
        .appends = arguments->given & FLAG_APPEND,
    };
    struct pack_summary summary;
    TRY(pack_dataset(arguments->operands[0], &arguments->options.source_set, arguments->operands[1],
                     &options, &summary, error));
    printf("%" PRIu64 " files, %" PRIu64 " bytes, in %" PRIu64 " shards\n", summary.file_count,
           summary.file_bytes, summary.shard_count);
    return 0;
}

const struct command pack_command = {
    .name = "pack",
    .usage = "SOURCE DEST [--append] [--shard-size SIZE] [--shuffle SEED] [-o OPTIONS]",
    .summary = "Pack a tree into plain tar shards with a published index.",
    .details =
        "If it is stopped, run it again: it goes on from the finished shards.\n\n"
        "  --append                   add shards to the finished pack DEST, as a new version\n"
        "  --shard-size SIZE          the most for a shard; takes K, M, G, T (default: 256M)\n"
        "  --shuffle SEED             mix the samples across shards\n",
    .required_operands = 2,
    .flags = FLAG_OPTIONS | FLAG_SHARD_SIZE | FLAG_SHUFFLE | FLAG_APPEND,
    .option_use = FOR_PACK,
    .run = run_pack,
};
