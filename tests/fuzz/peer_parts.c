/* What peers say about the parts of an index. An input is tried as a request and as a reply. */
#include <fcntl.h>

#include "catalog/part_fetcher.h"
#include "support.h"

/* The parser of replies is private. */
#include "cluster/peer_parts.c" /* NOLINT(bugprone-suspicious-include) */

#define DIRECTORY "parted-index"

enum {
    ASKED = 2
};

static struct index *sample;

static void give_local(struct part_source *source, struct part_fetch *fetches, size_t count,
                       int64_t deadline_ms)
{
    (void)deadline_ms;
    source->fetch(source, fetches, count);
}

static struct part_fetch fetch_of(size_t position)
{
    const struct part *part = root_part(sample->root, position);
    return (struct part_fetch){.hash = part->hash, .size = part->size, .result = -EAGAIN};
}

static void prepare(void)
{
    AUTO(close) int fd = open(DIRECTORY "/1.index", O_RDONLY | O_CLOEXEC);
    struct part_location location = {.root_fd = AT_FDCWD, .directory = DIRECTORY, .label = "."};
    MUST(part_fetcher_open(fd, "root", &location, &sample, &failure));
    index_part_source(sample)->give = give_local;

    struct part_rpc rpc = {0};
    for (size_t i = 0; i < ASKED; i++) {
        struct part_fetch fetch = fetch_of(i);
        MUST(add_to_rpc(&rpc, 1000, &fetch));
    }
    AUTO(buffer_release) struct buffer reply = {0};
    MUST(peer_parts_answer(sample, buffer_slice(&rpc.body), &reply, &failure));
    REQUIRE(reply.size > ASKED * sizeof(struct peer_part_answer));
    seed(buffer_slice(&rpc.body));
    seed(buffer_slice(&reply));
    buffer_release(&rpc.body);
    buffer_release(&rpc.fetches);
}

static void run(struct slice input)
{
    AUTO(buffer_release) struct buffer reply = {0};
    accepted(peer_parts_answer(sample, input, &reply, &failure));

    struct part_fetch fetches[ASKED] = {fetch_of(0), fetch_of(1)};
    AUTO(buffer_release) struct buffer pending = {0};
    int result = take_parts(input, (struct part_fetch *[]){fetches, fetches + 1}, ASKED, &pending);
    REQUIRE(result == 0 || result == -EBADMSG);
    for (size_t i = 0; i < ASKED; i++) {
        struct slice columns = buffer_slice(&fetches[i].columns);
        REQUIRE(fetches[i].result != 0 ||
                hash_wide(columns.data, columns.size).low == fetches[i].hash.low);
        part_fetch_release(&fetches[i]);
    }
}

const struct target peer_part_targets[] = {
    {"peer-parts", prepare, run},
    {0},
};
